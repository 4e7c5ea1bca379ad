"""Loading a stored model as a Keras model."""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_yolo import weights_file
from keras_yolo.errors import UserError, format_cause
from keras_yolo.files import StrPath
from keras_yolo.models.darknet import weights as darknet_weights
from keras_yolo.models.task_models import DetectionModel, TaskModel

# Keras's safe mode still lets a file call into Keras, such as a layer that loads a SavedModel.
_UNSAFE_LAYERS = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_TRUSTED_MODULES = ("keras", "keras_yolo")


def load_model(weights: StrPath = weights_file.DEFAULT) -> TaskModel:
    """Load a stored model, without running any code from it.

    Args:
        weights: A `.keras` file, a run directory, a Darknet `.weights` file or a bundled model.

    Returns:
        A `DetectionModel` or a `ClassificationModel`.
    """
    path = weights_file.locate(weights)
    if path.suffix.lower() == ".weights":
        return darknet_weights.load_detector(path)
    if path.suffix.lower() != ".keras":
        raise UserError(
            f"{path}: an exported model only predicts, as with `keras_yolo.Detector`. "
            "Pass the run directory or its best.keras here."
        )
    return _load_keras(path)


def load_detector(weights: StrPath) -> DetectionModel:
    """As `load_model`, but raise a `UserError` if `weights` is a classifier."""
    model = load_model(weights)
    if not isinstance(model, DetectionModel):
        raise UserError(
            f"{weights}: a classifier, which finds no boxes. To make a detector of it, train with "
            "`stage='detect'` and this path as `weights`."
        )
    return model


def _load_keras(path: Path) -> TaskModel:
    def reject_code(config: dict[str, Any]) -> dict[str, Any]:
        module = str(config.get("module") or "keras").partition(".")[0]
        if str(config.get("class_name")) in _UNSAFE_LAYERS or module not in _TRUSTED_MODULES:
            raise UserError(
                f"{path}: holds code ({config.get('class_name')}), so it is not loaded."
            )
        return config

    try:
        with zipfile.ZipFile(path) as archive:
            if damaged_name := archive.testzip():  # Keras does not check the CRC.
                raise zipfile.BadZipFile(f"{damaged_name} is damaged: CRC mismatch")
            json.loads(archive.read("config.json"), object_hook=reject_code)
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except weights_file.ARCHIVE_ERRORS as error:
        raise UserError(
            f"{path}: cannot be loaded ({format_cause(error)}). Copy it again."
        ) from error
    if not isinstance(model, TaskModel):
        raise UserError(
            f"{path}: a Keras model without class names. "
            "Save it as `keras_yolo.models.DetectionModel(network, class_names)`."
        )
    return model
