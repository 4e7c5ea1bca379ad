"""YOLO for Keras 3: the 2016 paper, and a quick way from labelled images to a small detector."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_yolo.datasets import load_training_splits, open_dataset
    from keras_yolo.errors import UserError
    from keras_yolo.inference.detector import Detector
    from keras_yolo.models.loading import load_model
    from keras_yolo.models.networks import build_network
    from keras_yolo.records import Detections
    from keras_yolo.workflows.evaluate import evaluate
    from keras_yolo.workflows.export import export
    from keras_yolo.workflows.train import train

__version__ = "0.7.3"
__all__ = [
    "Detections",
    "Detector",
    "UserError",
    "build_network",
    "evaluate",
    "export",
    "load_model",
    "load_training_splits",
    "open_dataset",
    "train",
]

# Each name is imported on first use, as TensorFlow takes seconds and may not be installed.
_LAZY_IMPORTS = {
    "Detections": "records",
    "Detector": "inference.detector",
    "UserError": "errors",
    "build_network": "models.networks",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "load_model": "models.loading",
    "load_training_splits": "datasets",
    "open_dataset": "datasets",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY_IMPORTS]
