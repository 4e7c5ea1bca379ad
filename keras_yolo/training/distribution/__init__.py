"""The devices that a backend trains on, their dtype policy and their memory."""

from functools import cache

import keras

from keras_yolo.errors import UserError
from keras_yolo.training.distribution.base import Distribution
from keras_yolo.training.distribution.memory import configure_allocator


@cache  # TensorFlow allows one multi-worker strategy in a process.
def detect_distribution() -> Distribution:
    """Return the distribution over the visible devices of Keras's backend."""
    configure_allocator()
    if keras.backend.backend() == "tensorflow":
        from keras_yolo.training.distribution.tensorflow_backend import TensorFlowDistribution

        return TensorFlowDistribution.detect()
    if keras.backend.backend() == "jax":
        from keras_yolo.training.distribution.jax_backend import JaxDistribution

        return JaxDistribution.detect()
    raise UserError(
        f"Keras's backend is {keras.backend.backend()}. Set KERAS_BACKEND to tensorflow or jax."
    )
