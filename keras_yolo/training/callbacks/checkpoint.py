"""Saving a run's best model and its checkpoint."""

import keras

from keras_yolo import files
from keras_yolo.models.task_models import TaskModel
from keras_yolo.runs import Run
from keras_yolo.training.callbacks.base import Logs, Throttle
from keras_yolo.training.callbacks.divergence import require_finite_weights
from keras_yolo.training.callbacks.history import find_best_row
from keras_yolo.training.callbacks.progress import Progress
from keras_yolo.training.checkpoint import Checkpoint


class CheckpointSaver(keras.callbacks.Callback):
    """Save after the best epoch, the last one, and as many others as take 5% of the time.

    Args:
        run: Has the paths.
        checkpoint: The state, whose history includes the current epoch.
        model: The model with the weights of the latest validation.
        progress: The run's progress.
    """

    def __init__(
        self, run: Run, checkpoint: Checkpoint, model: TaskModel, progress: Progress
    ) -> None:
        super().__init__()
        self._run, self._checkpoint, self._validated_model = run, checkpoint, model
        self._progress, self._throttle = progress, Throttle()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        history = self._checkpoint.history
        # The model comes first, so that a checkpoint never names a best epoch that was not saved.
        if is_best := find_best_row(history) is history[-1]:
            with files.write_atomically(self._run.best) as temporary_path:
                self._validated_model.save(temporary_path)
        if is_best or self._progress.is_last_epoch or self._throttle.is_due:
            with self._throttle.measure_task():
                require_finite_weights(self._checkpoint.variables["network"], self.model.optimizer)
                self._checkpoint.save(self._run.state)
