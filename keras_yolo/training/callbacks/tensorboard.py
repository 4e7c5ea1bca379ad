"""A run's TensorBoard log. Keras's callback needs TensorFlow; TensorBoard's own writer does not."""

import io
import time
from collections.abc import Mapping
from pathlib import Path

import keras
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from keras_yolo.runs import History
from keras_yolo.training.callbacks.base import Logs
from keras_yolo.training.callbacks.history import get_score
from keras_yolo.training.validator import Validator


class TensorBoardWriter(keras.callbacks.Callback):
    """Log the hyperparameters, each row of the history and the latest predictions.

    Args:
        directory: The log directory.
        hyperparameters: The values for the HParams dashboard.
        history: The finished epochs, including the current one.
        validator: Has the latest predictions.
    """

    def __init__(
        self,
        directory: Path,
        hyperparameters: Mapping[str, str | float],
        history: History,
        validator: Validator,
    ) -> None:
        super().__init__()
        self._path = directory / f"events.out.tfevents.{time.time_ns()}"
        self._hyperparameters, self._history, self._validator = hyperparameters, history, validator

    def on_train_begin(self, logs: Logs = None) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._write_event(Event(file_version="brain.Event:2"))
        trial_id = self._path.absolute().parents[1].name
        self._write_event(Event(summary=hparams_pb(self._hyperparameters, trial_id)))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        row, summary = self._history[-1], Summary()
        for name in row.keys() - {"epoch"}:
            summary.value.add(tag=name, simple_value=row[name])
        if get_score(row) is not None and (preview := self._validator.preview):
            preview.save(encoded := io.BytesIO(), "JPEG")
            image = summary.value.add(tag="predictions").image
            image.width, image.height = preview.size
            image.encoded_image_string = encoded.getvalue()
        self._write_event(Event(step=epoch + 1, summary=summary))

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
