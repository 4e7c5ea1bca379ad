"""Reporting a run's progress."""

import logging
import sys
from time import monotonic
from typing import Any

import keras

from keras_yolo.logs import logger
from keras_yolo.training.callbacks.base import Logs
from keras_yolo.training.callbacks.progress import Progress
from keras_yolo.training.recipes import Recipe

_TRACING_STEPS = 3  # They are far slower than the others, so they are not timed.
_TIMED_SECONDS = 10


class ProgressLogger(keras.callbacks.ProgbarLogger):
    """Log each epoch and a time estimate. A terminal or a notebook also gets Keras's progress bar.

    Args:
        recipe: Has the length and the phases of the run.
        progress: The run's progress.
    """

    async_safe = True

    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        super().__init__()
        self._recipe, self._progress = recipe, progress
        self._first_timed_step = progress.step + _TRACING_STEPS
        self._timer_start: float | None = None
        self._timed_seconds, self._timed_steps = 0.0, 0
        is_interactive = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._has_bar = is_interactive and logger.isEnabledFor(logging.INFO)

    def set_params(self, params: dict[str, Any]) -> None:
        # With one epoch, Keras prints no heading.
        super().set_params(params | {"epochs": 1, "verbose": int(self._has_bar)})

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch, logs)
        self._timer_start = None
        if self._recipe.time_limit:
            logger.info(f"Epoch {epoch + 1} ({self._progress.fraction:.0%})")
        else:
            logger.info(f"Epoch {epoch + 1}/{self._recipe.epochs}")

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._progress.step <= self._first_timed_step or self._timed_seconds > _TIMED_SECONDS:
            return
        now = monotonic()
        if self._timer_start is not None:
            self._timed_seconds += now - self._timer_start
            self._timed_steps += 1
        self._timer_start = now
        if self._timed_seconds > _TIMED_SECONDS:
            minutes = max(self._estimate_minutes(self._timed_seconds / self._timed_steps), 1)
            logger.info("\n" * self._has_bar + f"Estimated training time left: {minutes:.0f} min")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        hidden = ("steps", "progress", "val_images")
        metrics = {
            k: x for k, x in (logs or {}).items() if isinstance(x, float) and k not in hidden
        }
        if self._has_bar:
            super().on_epoch_end(epoch, metrics)
        else:
            values = "".join(f" - {name}: {value:.4g}" for name, value in metrics.items())
            logger.info(f"{self.seen} steps - {self._progress.epoch_seconds:.0f}s{values}")

    def _estimate_minutes(self, step_seconds: float) -> float:
        """Assume that the time of a step grows with its pixel count."""
        start = self._progress.fraction
        phases = [phase for phase in self._recipe.phases if phase.end >= start]
        relative_cost = 0.0
        for phase in phases:
            relative_cost += (phase.end - start) * phase.size.area / phases[0].size.area
            start = phase.end
        seconds = relative_cost * self._progress.total_steps * step_seconds
        return min(self._progress.remaining_seconds, seconds) / 60
