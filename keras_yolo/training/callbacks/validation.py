"""The callbacks that add validation metrics to the logs of an epoch."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

import keras

from keras_yolo.errors import UserError
from keras_yolo.models.task_models import DetectionModel, TaskModel
from keras_yolo.records import Split
from keras_yolo.runs import History
from keras_yolo.training.callbacks.base import Logs
from keras_yolo.training.callbacks.divergence import require_finite_weights
from keras_yolo.training.callbacks.history import find_best_row
from keras_yolo.training.callbacks.progress import Progress
from keras_yolo.training.validator import Validator

_INTERVAL_COUNT = 12  # On a small dataset, validation takes about as long as an epoch.
_MAX_TIME_FRACTION = 0.1  # of a time limit
_PREDICTION_TIME_FRACTION = 2 / 3  # of a validation; matching takes the rest


class MeanAveragePrecision(keras.callbacks.Callback):
    """Add `val_mAP`, `val_precision`, `val_recall`, `val_mAP50` and `val_mAP50-95` to the logs.

    Put it before the callbacks that monitor them.

    Args:
        network: The network from `build_network`, which `fit` trains alone or inside a model.
        split: The validation images. Its classes must be the network's, in the same order.
        validation_freq: Validate after every so many epochs, as in `fit`.
    """

    def __init__(self, network: keras.Model, split: Split, validation_freq: int = 1) -> None:
        super().__init__()
        model = DetectionModel(network, split.class_names)
        if validation_freq < 1:
            raise UserError(f"validation_freq is {validation_freq}. It must be at least 1.")
        self._validator, self.validation_freq = Validator(model, split), validation_freq

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None and (epoch + 1) % self.validation_freq == 0:
            logs.update(self._validator.compute_logs())


class ScheduledValidation(keras.callbacks.Callback):
    """Validate a run after its first epoch, at intervals and at its end.

    Under a time limit, the first validation chooses a subset that is quick enough, the others use
    the same one, and any but the last is skipped while validation exceeds its part of the time.

    Args:
        model: The float32 model that is evaluated, and saved if it is the best.
        split: The validation images.
        weights: The variables or arrays to copy into the network of `model` first.
        progress: The run's progress.
        history: The finished epochs.
        every_epoch: Whether to validate after each epoch, for a callback that monitors the result.
    """

    def __init__(
        self,
        model: TaskModel,
        split: Split,
        weights: Sequence[Any],
        progress: Progress,
        history: History,
        every_epoch: bool,
    ) -> None:
        super().__init__()
        self.validator = Validator(model, split)
        self._network, self._weights = model.network, weights
        self._progress, self._history, self._every_epoch = progress, history, every_epoch
        self._budget_seconds = _MAX_TIME_FRACTION * (progress.time_limit_seconds or math.inf)
        self._initial_fraction, self._used_seconds = progress.fraction, 0.0
        self._validated_epoch: int | None = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Validate if it is due. A second call validates only if a callback has stopped the run."""
        if logs is None or epoch == self._validated_epoch or not self._is_due(epoch):
            return
        start, self._validated_epoch = monotonic(), epoch
        require_finite_weights(self._weights, self.model.optimizer)
        for target, source in zip(self._network.weights, self._weights, strict=True):
            target.assign(source)
        if row := find_best_row(self._history):
            logs.update(self.validator.compute_logs(int(row.get("val_images", 0)) or None))
        else:
            seconds = _PREDICTION_TIME_FRACTION * self._budget_seconds / (_INTERVAL_COUNT + 1)
            logs.update(self.validator.compute_logs(max_seconds=seconds))
        self._used_seconds += monotonic() - start

    def _is_due(self, epoch: int) -> bool:
        if epoch == 0 or self._progress.is_last_epoch:
            return True
        start, end = self._progress.fraction_before_epoch, self._progress.fraction
        if self._used_seconds / self._budget_seconds > end - self._initial_fraction:
            return False
        return self._every_epoch or int(end * _INTERVAL_COUNT) > int(start * _INTERVAL_COUNT)
