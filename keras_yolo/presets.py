"""The models, backbones and modes, as plain data that the command line lists without Keras."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from keras_yolo.errors import UserError


@dataclass(frozen=True)
class Preset:
    backbone: str  # a key of `BACKBONES`
    head: str  # "module:attribute" of a `Head`, in `models/heads/`
    demo_epochs: int | None = None  # None leaves the demo's length to the recipe.


MODELS = {
    "yolo-mobile": Preset("mobilenet", "pyramid:NARROW", demo_epochs=12),
    "yolo-resnet": Preset("resnet18", "pyramid:WIDE", demo_epochs=12),
    "yolo": Preset("darknet20", "grid:FULL"),
    "fast-yolo": Preset("darknet6", "grid:FAST"),
    "yolo-vgg16": Preset("vgg16", "grid:FULL"),
}
DEFAULT_MODEL = "yolo-mobile"
DARKNET_MODEL = "darknet"  # the name of any network that a `.cfg` file describes
# These may have over 1 GB of weights.
LARGE_MODELS = (DARKNET_MODEL, *(name for name in MODELS if MODELS[name].head == "grid:FULL"))
BACKBONES = {  # "module:attribute" of a `BackboneSpec`, in `models/backbones/`
    "mobilenet": "mobilenet:MOBILENET",
    "resnet18": "resnet:RESNET18",
    "resnet50": "resnet:RESNET50",
    "vgg16": "vgg:VGG16",
    "darknet20": "darknet:DARKNET20",
    "darknet6": "darknet:DARKNET6",
}
RECIPES = ("fine-tune", "pretrain")  # The grid head always uses the paper's.
STAGE_SIZES = {"detect": 448, "classify": 224}
METRICS = {
    "voc07": "VOC 2007: 11-point AP at IoU 0.5",
    "voc12": "VOC 2012: area under the curve at IoU 0.5",
    "coco": "COCO: 101-point AP over IoU 0.5 to 0.95",
}
DEFAULT_METRIC = "voc12"
LABEL_FORMATS = ("yolo", "voc", "coco")  # the keys of `label_writers.WRITERS`
QUANTIZATIONS = ("int8", "dynamic", "float16", "none")  # smallest and fastest first
BUNDLED_DIRECTORY = Path(__file__).parent / "weights"
VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)

DISPLAY_SCORE = 0.25
EVALUATION_SCORE = 0.001  # Darknet's floor for mAP
NMS_OVERLAP = 0.5
MAX_DETECTIONS = 100
CANDIDATES_PER_DETECTION = 10  # the boxes that enter NMS, for each one that it may keep


def require_choice(kind: str, value: str, choices: Collection[str]) -> None:
    """Raise a `UserError` about the `kind` of thing unless `value` is among `choices`."""
    if value not in choices:
        raise UserError(f"Unknown {kind} {value!r}. Choose from: {', '.join(choices)}.")


def require_range(name: str, value: float | None, minimum: float, maximum: float) -> None:
    """Raise a `UserError` about `name` unless `value` is None or from `minimum` to `maximum`."""
    if value is not None and not minimum <= value <= maximum:
        raise UserError(f"{name} is {value}. Choose a value from {minimum} to {maximum}.")
