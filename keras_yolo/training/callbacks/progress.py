"""A run's progress from 0 to 1, which the schedule, the EMA and validation follow."""

import math
from time import monotonic

import keras

from keras_yolo.runs import History
from keras_yolo.training.callbacks.base import Logs

# With a time limit, a longer epoch is cut short, so that an interruption loses no more than this.
_MAX_EPOCH_SECONDS = 20 * 60
_COMPILING_STEPS = 2


class Progress(keras.callbacks.Callback):
    """The completed fraction of a run: of its steps or of its time limit, whichever is larger.

    It interrupts `fit` at the end of a phase, and must be the first callback. In a time-limited
    run it adds `steps` and `progress` to the logs, from which that run resumes.

    Args:
        epochs: The length of the run, or None if only `time_limit` ends it.
        time_limit: The same in minutes, or None.
        steps_per_epoch: The number of steps in a whole epoch.
        history: The epochs that have finished.
    """

    def __init__(
        self, epochs: int | None, time_limit: float | None, steps_per_epoch: int, history: History
    ) -> None:
        super().__init__()
        self.total_steps = epochs * steps_per_epoch if epochs else math.inf
        self.time_limit_seconds = 60 * time_limit if time_limit else None
        last_row = history[-1] if history and time_limit else {}
        self.step = int(last_row.get("steps", len(history) * steps_per_epoch))
        self.epoch = len(history)  # the number of finished epochs
        self.epoch_seconds = 0.0  # of the last one, without validation
        self._time_fraction = last_row.get("progress", 0.0)
        self._deadline = None
        if self.time_limit_seconds:
            self._deadline = monotonic() + self.time_limit_seconds * (1 - self.fraction)
        self.fraction_before_step = self.fraction_before_epoch = self.fraction
        self.begin_phase(1.0)

    @property
    def fraction(self) -> float:
        """The progress once the current step has ended."""
        return min(max(self.step / self.total_steps, self._time_fraction), 1.0)

    @property
    def remaining_seconds(self) -> float:
        return self._deadline - monotonic() if self._deadline else math.inf

    @property
    def is_last_epoch(self) -> bool:
        """Whether the run ends with the current epoch, as far as is known yet."""
        return self.fraction >= 1 or self.model.is_stop_requested

    def begin_phase(self, end: float) -> None:
        """Interrupt `fit` at the fraction `end`. The next steps compile, and are not timed."""
        self._phase_end, self._first_timed_step = end, self.step + _COMPILING_STEPS + 1

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch_start = self._step_start = monotonic()
        self.fraction_before_epoch = self.fraction

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self.fraction_before_step = self.fraction
        self.step += 1
        self._advance_clock()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.epoch = epoch + 1
        self._advance_clock()  # An asynchronous device has only now finished the epoch's steps.
        self.epoch_seconds = self._step_start - self._epoch_start
        if self._deadline and logs is not None:
            logs.update(steps=self.step, progress=self.fraction)

    def _advance_clock(self) -> None:
        now = monotonic()
        # The schedule is scaled to the remaining time. It pauses for compilation and validation.
        if self._deadline and now >= self._deadline:
            self._time_fraction = 1.0
        elif self._deadline and self.step >= self._first_timed_step:
            elapsed = (now - self._step_start) / (self._deadline - self._step_start)
            self._time_fraction += (1 - self._time_fraction) * elapsed
        self._step_start = now
        is_overdue = self._deadline and now - self._epoch_start > _MAX_EPOCH_SECONDS
        if self.fraction >= self._phase_end or is_overdue:
            self.model.interrupt_fit()
