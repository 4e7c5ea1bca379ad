"""The exponential moving average of the weights, which is what a run validates and saves."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_yolo.training.callbacks.base import Logs
from keras_yolo.training.callbacks.progress import Progress

_TIME_CONSTANT = 0.05  # in progress
_MIN_INTERVAL = 0.01  # in progress
_MIN_INTERVAL_STEPS = 4


class WeightAverage(keras.callbacks.Callback):
    """Update an EMA of a network's weights, batch-norm statistics included.

    Args:
        network: The network that is trained.
        ema_weights: An array for each of its weights, updated in place.
        progress: The run's progress, in which the time constant is measured.
    """

    def __init__(
        self, network: keras.Model, ema_weights: Sequence[np.ndarray], progress: Progress
    ) -> None:
        super().__init__()
        self._network, self._progress = network, progress
        self._ema_weights = ema_weights

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._last_step, self._last_fraction = self._progress.step, self._progress.fraction

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        step, fraction = self._progress.step - 1, self._progress.fraction_before_step
        is_due = fraction - self._last_fraction >= _MIN_INTERVAL
        if is_due and step - self._last_step >= _MIN_INTERVAL_STEPS:
            self._update_average(step, fraction)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._update_average(self._progress.step, self._progress.fraction)

    def _update_average(self, step: int, fraction: float) -> None:
        # Early weights are poor, so the time constant starts short.
        time_constant = min(_TIME_CONSTANT, fraction / 10)
        elapsed = fraction - self._last_fraction
        factor = 1.0 if elapsed >= time_constant else elapsed / time_constant
        _ = self.model  # Synchronizes the layers' weights on JAX.
        for average, weight in zip(self._ema_weights, self._network.weights, strict=True):
            average += (weight.numpy() - average) * factor
        self._last_step, self._last_fraction = step, fraction
