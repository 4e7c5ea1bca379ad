"""The model that `fit` trains."""

from typing import Any, Self

import keras
from keras import KerasTensor as Tensor

from keras_yolo import startup
from keras_yolo.models.layers import register
from keras_yolo.training.data.color import RandomColour


@register
class TrainingStep(keras.Model):
    """Color augmentation and the network, as one step on the device.

    Args:
        color: The augmentation layer.
        network: The network, at the image size of the current phase.
    """

    def __init__(self, color: RandomColour, network: keras.Model) -> None:
        super().__init__(name="step", autocast=False)
        self.color, self.network = color, network
        self.stop_training = False
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        images = self.color(images, training=training)
        if images.shape[0] == 1 < startup.get_min_batch_size():
            # A copy changes neither the batch statistics nor the gradients.
            return self.network(keras.ops.concatenate([images, images]), training=training)[:1]
        return self.network(images, training=training)

    @property
    def stop_training(self) -> bool:
        """Whether `fit` returns after this step. Setting it ends the whole run."""
        return self.is_stop_requested or self._is_interrupted

    @stop_training.setter
    def stop_training(self, value: bool) -> None:
        self.is_stop_requested, self._is_interrupted = value, False

    def interrupt_fit(self) -> None:
        """Make `fit` return after this step, without ending the run."""
        self._is_interrupted = True

    def get_config(self) -> dict[str, Any]:
        return keras.saving.serialize_keras_object({"color": self.color, "network": self.network})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: keras.layers.deserialize(layer) for name, layer in config.items()})
