"""Learning-rate callbacks for any `model.fit`. They keep no state, so `initial_epoch` resumes."""

from collections.abc import Mapping

import keras

from keras_yolo.training.callbacks.base import Logs


class StepDecay(keras.callbacks.Callback):
    """Set a piecewise constant learning rate.

    Args:
        rates: `{first epoch: learning rate}`, with epochs counted from 0.
    """

    def __init__(self, rates: Mapping[int, float]) -> None:
        super().__init__()
        self.rates = dict(rates)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if boundaries := [first for first in self.rates if first <= epoch]:
            self.model.optimizer.learning_rate = self.rates[max(boundaries)]


class WarmUp(keras.callbacks.Callback):
    """Raise the learning rate linearly at the start of training.

    Args:
        steps: The number of warm-up steps.
        start: The learning rate of the first step.
        end: The learning rate after `steps` steps.
    """

    def __init__(self, steps: int, start: float, end: float) -> None:
        super().__init__()
        self.steps, self.start, self.end = steps, start, end

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._first_step = epoch * self.params["steps"]

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if (step := self._first_step + batch) <= self.steps:
            fraction = step / self.steps if self.steps else 1
            self.model.optimizer.learning_rate = self.start + (self.end - self.start) * fraction
