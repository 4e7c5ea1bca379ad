"""Refusing targets in pixels, for which a loss would still return a plausible value."""

import keras
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.errors import UserError

_MAX_FRACTION = 2.0  # An unclipped box may leave the image.
_MESSAGE = (
    f"The target has box coordinates above {_MAX_FRACTION:g}, which look like pixels. The format "
    "is (batch, M, 5): left, top, right and bottom as fractions of the image from 0 to 1, then the "
    "class index, or -1 for padding. Divide the coordinates by the image's width and height."
)


def require_fractions(target: Tensor, loss: Tensor) -> Tensor:
    """Return `loss`, or raise an error if the boxes of `target` are not fractions.

    Eager code gets a `UserError`, and compiled code its backend's error with the same message.
    TensorFlow's XLA drops assertions, so there the loss is NaN.
    """
    is_invalid = ops.any(ops.logical_and(target[..., :4] > _MAX_FRACTION, target[..., 4:] >= 0))
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if is_traced := not tf.executing_eagerly():
            with tf.control_dependencies([tf.debugging.Assert(~is_invalid, [_MESSAGE])]):
                loss = tf.identity(loss)
    elif is_traced := keras.backend.backend() == "jax" and _is_jax_tracer(is_invalid):
        import jax

        jax.lax.cond(is_invalid, lambda: jax.debug.callback(_raise_error), lambda: None)
    if not is_traced and is_invalid:
        _raise_error()
    return ops.where(is_invalid, float("nan"), loss)


def _is_jax_tracer(value: Tensor) -> bool:
    import jax

    return isinstance(value, jax.core.Tracer)


def _raise_error() -> None:
    raise UserError(_MESSAGE)
