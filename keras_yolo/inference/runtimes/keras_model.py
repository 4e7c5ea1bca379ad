"""The runtime of `.keras` and Darknet files, and of a model in memory."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_yolo import startup
from keras_yolo.inference.runtimes.base import (
    Outputs,
    Runtime,
    Thresholds,
    describe_model,
    split_by_image,
)
from keras_yolo.inference.runtimes.nms import apply_nms
from keras_yolo.input_size import InputSize
from keras_yolo.models import DetectionModel, transfer
from keras_yolo.models.loading import load_detector

# isort: split
import keras  # after `keras_yolo.models`, which imports it quietly


def open_runtime(
    path: Path, thresholds: Thresholds, threads: int | None, size: InputSize | None
) -> Runtime:
    """See `runtimes.open_runtime`. The backend chooses the number of threads."""
    startup.raise_if_forked()
    model = load_detector(path)
    network = transfer.resize_network(model.network, size)
    return KerasRuntime(model.with_options(network, **thresholds))


class KerasRuntime:
    """Runs `model` with its current weights."""

    batch_size = 8

    def __init__(self, model: DetectionModel) -> None:
        self._model, self._lock = model, threading.Lock()
        self._has_nms = keras.backend.backend() == "tensorflow"
        self.description = describe_model(model)

    def with_score_threshold(self, score_threshold: float) -> KerasRuntime:
        runtime = KerasRuntime(self._model.with_options(score_threshold=score_threshold))
        runtime.batch_size = self.batch_size
        return runtime

    def __call__(self, pixels: Sequence[np.ndarray], concurrent: bool = False) -> list[Outputs]:
        startup.raise_if_forked()
        # Each new batch size costs a trace, so there are only two.
        multiple = startup.get_min_batch_size() if len(pixels) == 1 else self.batch_size
        batch = np.stack([*pixels, *[pixels[0]] * (-len(pixels) % multiple)])
        with self._lock:
            if self._has_nms:
                return split_by_image(self._model.predict_on_batch(batch), len(pixels))
            decoded = self._model.decode(self._model.network.predict_on_batch(batch))
        candidates = dict(zip(("boxes", "scores"), map(np.asarray, decoded), strict=True))
        return [
            apply_nms(each, self.description) for each in split_by_image(candidates, len(pixels))
        ]
