"""Stopping a run whose validation score no longer improves."""

import keras

from keras_yolo.runs import History
from keras_yolo.training.callbacks.base import Logs
from keras_yolo.training.callbacks.history import get_score


class EarlyStopping(keras.callbacks.Callback):
    """Unlike Keras's, it reads the run's history, so a resumed run stops at the same epoch.

    Args:
        history: The finished epochs, including the current one.
        patience: The number of epochs without a higher score after which the run stops.
    """

    def __init__(self, history: History, patience: int) -> None:
        super().__init__()
        self._history, self._patience = history, patience

    @property
    def is_triggered(self) -> bool:
        if not (rows := [row for row in self._history if get_score(row) is not None]):
            return False
        first_best = max(rows, key=lambda row: get_score(row) or 0)
        return rows[-1]["epoch"] - first_best["epoch"] >= self._patience

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.is_triggered:
            self.model.stop_training = True
