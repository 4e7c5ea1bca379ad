"""Stopping a run whose loss or weights are no longer finite."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_yolo.errors import UserError, format_argument
from keras_yolo.training.callbacks.base import Logs, get_learning_rate


class StopOnDivergence(keras.callbacks.Callback):
    """Raise `UserError` once the loss is not finite."""

    async_safe = True  # Keras then reads the loss in a thread, and the device runs ahead.
    _has_diverged = False

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if logs and not math.isfinite(np.mean(logs["loss"])):
            self._has_diverged = True

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._has_diverged:
            raise _build_error(self.model.optimizer)

    on_epoch_end = on_train_batch_begin


def require_finite_weights(weights: Iterable[Any], optimizer: keras.Optimizer) -> None:
    """Raise `UserError`, with the learning rate of `optimizer`, unless all `weights` are finite."""
    if not all(np.isfinite(np.asarray(weight)).all() for weight in weights):
        raise _build_error(optimizer)


def _build_error(optimizer: keras.Optimizer) -> UserError:
    learning_rate = get_learning_rate(optimizer)
    suggestion = format_argument("lr", float(f"{min(learning_rate / 10, 1e-3):.1g}"))
    return UserError(
        f"Training diverged at a learning rate of {learning_rate:.2g}. The best model so far, if "
        f"any, is kept. Start a new run with a lower learning rate, such as {suggestion}."
    )
