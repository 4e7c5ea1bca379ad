"""A run's history: recording its rows, and writing them as a table and a plot."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path

import keras

from keras_yolo import files
from keras_yolo.errors import format_cause
from keras_yolo.evaluation import plots
from keras_yolo.logs import logger
from keras_yolo.runs import History
from keras_yolo.training.callbacks.base import Logs, Throttle, get_learning_rate
from keras_yolo.training.callbacks.progress import Progress
from keras_yolo.training.validator import Validator

_MIN_RUN_SECONDS_FOR_PLOTS = 600  # A shorter run is plotted at its end only.


def get_score(row: Mapping[str, float]) -> float | None:
    """Return the metric of `row` that selects the best model, or None if it was not validated."""
    return row.get("val_mAP", row.get("val_top1"))


def find_best_row(history: History) -> dict[str, float] | None:
    """Return the validated row of `history` with the highest score; among equals, the latest."""
    rows = [row for row in reversed(history) if get_score(row) is not None]
    return max(rows, key=lambda row: get_score(row) or 0, default=None)


class HistoryRecorder(keras.callbacks.Callback):
    """Append the numbers in each epoch's logs to `history`, with the time from `progress`."""

    def __init__(self, history: History, progress: Progress) -> None:
        super().__init__()
        self._history, self._progress = history, progress

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        row = {name: float(x) for name, x in (logs or {}).items() if isinstance(x, Real)}
        row["learning_rate"] = get_learning_rate(self.model.optimizer)
        self._history.append({"epoch": epoch + 1, **row, "seconds": self._progress.epoch_seconds})


class HistoryWriter(keras.callbacks.Callback):
    """Write `history.csv`, `history.png` and `predictions.jpg`.

    Args:
        directory: The run directory.
        history: The finished epochs.
        progress: The run's progress.
        validator: Has the latest predictions.
    """

    def __init__(
        self, directory: Path, history: History, progress: Progress, validator: Validator
    ) -> None:
        super().__init__()
        self._directory, self._history = directory, history
        self._progress, self._validator = progress, validator
        self._throttle = Throttle()
        self._locked_paths: set[Path] = set()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        is_validated = get_score(self._history[-1]) is not None
        if is_validated or self._throttle.is_due:
            with self._throttle.measure_task():
                self._write_table()
        epoch_fraction = self._progress.fraction - self._progress.fraction_before_epoch
        is_long = self._progress.epoch_seconds > _MIN_RUN_SECONDS_FOR_PLOTS * epoch_fraction
        if is_validated and is_long:
            self._write_images()

    def write_files(self) -> None:
        """Write all files, as at the end of a run."""
        self._locked_paths.clear()
        self._write_table()
        self._write_images()

    def _write_table(self) -> None:
        text = io.StringIO()
        columns = dict.fromkeys(name for row in self._history for name in row)
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: f"{x:.6g}" for name, x in row.items()} for row in self._history)
        with self._skip_if_locked("history.csv") as path:
            files.write_text(path, text.getvalue())

    def _write_images(self) -> None:
        with self._skip_if_locked("history.png") as path:
            plots.save(plots.plot_history(self._history), path)
        if preview := self._validator.preview:
            with (
                self._skip_if_locked("predictions.jpg") as path,
                files.write_atomically(path) as target,
            ):
                preview.save(target, quality=90)

    @contextmanager
    def _skip_if_locked(self, name: str) -> Iterator[Path]:
        """Windows cannot replace a file that a program such as Excel has open."""
        path = self._directory / name
        try:
            yield path
        except PermissionError as error:
            if path not in self._locked_paths:
                logger.warning(
                    f"{path}: not updated ({format_cause(error)}). Close the program that has it "
                    "open. The checkpoint has the history, and `resume=True` writes it again."
                )
            self._locked_paths.add(path)
