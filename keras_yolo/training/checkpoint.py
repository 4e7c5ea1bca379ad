"""Everything that a run needs to continue from the end of an epoch, in one file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from keras_yolo.errors import UserError, format_argument, format_cause
from keras_yolo.files import write_atomically
from keras_yolo.runs import History

# Only float16 training has it, and a run may resume on another device.
LOSS_SCALE_GROUP = "loss_scale"
OPTIMIZER_GROUP = "optimizer"
_FIRST_ACCUMULATOR_INDEX = 2  # A Keras optimizer lists its step count and learning rate first.


@dataclass
class Checkpoint:
    """A run's state. The file's keys are `group/index`."""

    variables: dict[str, Sequence[keras.Variable]]  # by group
    ema_weights: Sequence[np.ndarray]
    accumulation_steps: int
    trainable_count: int  # An optimizer that accumulates has one more variable for each.
    history: History = field(default_factory=list)

    def save(self, path: Path) -> None:
        """Replace the file `path` atomically."""
        arrays = {key: _view_as_array(value) for key, value in self._index_by_key().items()}
        metadata = {
            "history": json.dumps(self.history),
            "accumulation_steps": str(self.accumulation_steps),
        }
        with write_atomically(path) as temporary_path:
            try:
                save_file(arrays, temporary_path, metadata)
            except SafetensorError as error:
                raise OSError(str(error)) from error

    def restore(self, path: Path) -> None:
        """Assign the variables, the EMA weights and the history from the file `path`."""
        with _open_checkpoint(path) as file:
            self.history[:] = json.loads(file.metadata()["history"])
            stored_keys = set(file.keys())
            values = self._index_by_key(self._align_optimizer(stored_keys))
            if any(not key.startswith(LOSS_SCALE_GROUP) for key in stored_keys ^ values.keys()):
                raise ValueError("it has other variables than this model and optimizer")
            for key in stored_keys & values.keys():
                if isinstance(value := values[key], np.ndarray):
                    value[...] = file.get_tensor(key)
                elif value is not None:
                    value.assign(file.get_tensor(key))

    def _align_optimizer(self, stored_keys: set[str]) -> dict[str, list[keras.Variable | None]]:
        """Return the optimizer's group in the stored layout, with None for a key to skip.

        The devices decide whether gradients are accumulated, and a run may resume on other ones.
        """
        variables: list[keras.Variable | None] = list(self.variables[OPTIMIZER_GROUP])
        surplus = sum(key.startswith(OPTIMIZER_GROUP) for key in stored_keys) - len(variables)
        start = _FIRST_ACCUMULATOR_INDEX
        if surplus == self.trainable_count:
            variables[start:start] = [None] * surplus
        elif surplus == -self.trainable_count and self.accumulation_steps > 1:
            del variables[start : start + self.trainable_count]
        return {OPTIMIZER_GROUP: variables}

    def _index_by_key(self, replaced_groups: dict[str, Any] | None = None) -> dict[str, Any]:
        groups = {**self.variables, "average": self.ema_weights} | (replaced_groups or {})
        return {
            f"{group}/{index}": value
            for group, values in groups.items()
            for index, value in enumerate(values)
        }


def read_history(path: Path) -> History:
    """Return the finished epochs of the checkpoint `path`."""
    with _open_checkpoint(path) as file:
        return json.loads(file.metadata()["history"])


def read_accumulation_steps(path: Path) -> int:
    """Return the steps per update of the checkpoint `path`, or 1 if release 0.2 wrote it."""
    with _open_checkpoint(path) as file:
        return int(file.metadata().get("accumulation_steps", 1))


@contextmanager
def _open_checkpoint(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path}: cannot be resumed here ({format_cause(error)}). Start a new run from its "
            f"best model with {format_argument('weights', path.parent)}."
        ) from error


def _view_as_array(value: keras.Variable | np.ndarray) -> np.ndarray:
    """`Variable.numpy` copies, which would double the memory of a large model on a CPU."""
    if isinstance(value, keras.Variable):
        value = keras.ops.stop_gradient(value.value)
    return np.asarray(value, order="C")
