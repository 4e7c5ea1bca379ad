"""Applying a recipe's learning-rate schedule."""

import keras
import numpy as np

from keras_yolo.training.callbacks.base import Logs, get_learning_rate
from keras_yolo.training.callbacks.progress import Progress
from keras_yolo.training.recipes import Recipe

_MIN_DECREASE = 0.01  # of the peak learning rate; each assignment synchronizes JAX's state


class LearningRateSchedule(keras.callbacks.Callback):
    """Set the learning rate from the run's progress, until another callback changes it.

    Args:
        recipe: Defines the schedule.
        progress: The run's progress.
        accumulation_steps: The number of steps in an optimizer update.
    """

    def __init__(self, recipe: Recipe, progress: Progress, accumulation_steps: int) -> None:
        super().__init__()
        self._recipe, self._progress = recipe, progress
        self._accumulation_steps = accumulation_steps
        self._is_overridden = False

    def on_train_begin(self, logs: Logs = None) -> None:
        self._set_learning_rate(self._compute_learning_rate(self._progress.step))

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if batch == 0 and not self._is_overridden:
            actual = get_learning_rate(self.model.optimizer)
            self._is_overridden = np.float32(actual) != np.float32(self._learning_rate)
        if self._is_overridden:
            return
        value = self._compute_learning_rate(self._progress.step - 1)
        change = value - self._learning_rate
        if batch == 0 or change > 0 or -change > _MIN_DECREASE * self._recipe.learning_rate:
            self._set_learning_rate(value)

    def _compute_learning_rate(self, step_count: int) -> float:
        return self._recipe.compute_learning_rate(
            self._progress.fraction_before_step, step_count / self._accumulation_steps
        )

    def _set_learning_rate(self, value: float) -> None:
        self.model.optimizer.learning_rate = self._learning_rate = value
