"""The table of exporters."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

import numpy as np

from keras_yolo.exporting import onnx, saved_model
from keras_yolo.exporting.tflite import exporter as tflite
from keras_yolo.models import DetectionModel


class Exporter(Protocol):
    """A module that writes `DetectionModel.serve` in one format."""

    FILE_NAME: str
    QUANTIZATIONS: tuple[str, ...]  # in order of preference

    def write(
        self,
        model: DetectionModel,
        path: Path,
        mode: str,
        with_nms: bool,
        load_images: Callable[[], Iterable[np.ndarray]],
    ) -> None:
        """Write `model` to `path` in the quantization `mode`, calibrated on `load_images()`.

        `with_nms` is whether the file includes NMS, in formats where that is optional.
        """

    def require_own_export(self, path: Path) -> None:
        """Raise an error unless replacing the existing `path` would lose only an export."""


EXPORTERS: dict[str, Exporter] = {"tflite": tflite, "saved_model": saved_model, "onnx": onnx}
