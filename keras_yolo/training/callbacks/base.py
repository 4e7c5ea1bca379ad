"""What the callbacks share.

Keras dispatches steps asynchronously only while every callback that overrides
`on_train_batch_end` is `async_safe`. On JAX, reading `Callback.model` copies the step's state back
to the layers. So no callback here reads it, or waits for the device, on every step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import keras

type Logs = dict[str, Any] | None

_MAX_TIME_FRACTION = 0.05
_MAX_DELAY_SECONDS = 0.25


class RunCallbackList(keras.callbacks.CallbackList):
    """Presents the `fit` calls of a run's phases to its callbacks as one training.

    On TensorFlow, Keras reads every step's logs at once, which waits for the device. If all
    callbacks allow it, this list delivers the logs of a quarter of a second together instead.

    Args:
        callbacks: The callbacks, in order.
        **kwargs: The arguments of `keras.callbacks.CallbackList`.
    """

    def __init__(self, callbacks: list[keras.callbacks.Callback], **kwargs: Any) -> None:
        super().__init__(callbacks, **kwargs)
        self._has_begun = False
        self._last_logs: Logs = None
        is_tensorflow = keras.backend.backend() == "tensorflow"
        self._defers_logs = is_tensorflow and all(map(_is_async_safe, callbacks))
        self._deferred_logs: list[tuple[int, Logs]] = []
        self._delivery_time = 0.0

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._deferred_logs.append((batch, logs))
        if not self._defers_logs or monotonic() >= self._delivery_time:
            self._deliver_logs()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._deliver_logs()
        super().on_epoch_end(epoch, logs)

    def on_train_begin(self, logs: Logs = None) -> None:
        if not self._has_begun:
            self._has_begun = True
            super().on_train_begin(logs)

    def on_train_end(self, logs: Logs = None) -> None:
        self._last_logs = logs

    def end_training(self) -> None:
        """Call `on_train_end`, if training has begun."""
        if self._has_begun:
            super().on_train_end(self._last_logs)

    def _deliver_logs(self) -> None:
        self._delivery_time = monotonic() + _MAX_DELAY_SECONDS
        while self._deferred_logs:
            super().on_train_batch_end(*self._deferred_logs.pop(0))


class Throttle:
    """Limits a repeated task, such as writing a large file, to 5% of the wall time."""

    _next_time = 0.0

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._next_time

    @contextmanager
    def measure_task(self) -> Iterator[None]:
        """Time the task, and set from its duration when it is next due."""
        start = monotonic()
        yield
        self._next_time = start + (monotonic() - start) / _MAX_TIME_FRACTION


def _is_async_safe(callback: keras.callbacks.Callback) -> bool:
    return getattr(callback, "async_safe", False) or all(
        getattr(getattr(callback, name), "__func__", None)
        is getattr(keras.callbacks.Callback, name)
        for name in ("on_batch_end", "on_train_batch_end")
    )


def get_learning_rate(optimizer: keras.Optimizer) -> float:
    """Return the current learning rate of `optimizer`. This waits for the device."""
    return float(keras.ops.convert_to_numpy(optimizer.learning_rate))
