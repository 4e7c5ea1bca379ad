"""The paper's color augmentation, as a layer, so that it runs on the accelerator."""

from typing import Any

import keras
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.models.layers import Shape, register


@register
class RandomColour(keras.layers.Layer):
    """In training, scale each image's HSV saturation and value by random factors.

    Args:
        limit: The factors are between `1 / limit` and `limit`.
        **kwargs: The arguments of `keras.layers.Layer`.
    """

    def __init__(self, limit: float = 1.5, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.limit = limit
        self.seeds = keras.random.SeedGenerator()
        self._shift_colors = shift_colors
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            # One pass over the pixels rather than eight, even where the rest is faster without XLA.
            self._shift_colors = tf.function(shift_colors, jit_compile=True, autograph=False)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return ops.cast(images, self.compute_dtype)
        samples = keras.random.uniform(
            (2, ops.shape(images)[0], 1, 1, 1), -1, 1, "float32", self.seeds
        )
        magnitudes = 1 + ops.abs(samples) * (self.limit - 1)
        factors = ops.where(samples < 0, 1 / magnitudes, magnitudes)
        return self._shift_colors(images, factors[0], factors[1], self.compute_dtype)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"limit": self.limit}


def shift_colors(
    images: Tensor, saturation: Tensor, exposure: Tensor, dtype: str = "float32"
) -> Tensor:
    """Scale the HSV saturation and value of RGB images.

    Args:
        images: RGB in 0..255.
        saturation: The factor on the saturation, broadcast against `images`.
        exposure: The same for the value.
        dtype: The dtype of the result.
    """
    # At a fixed hue, each channel's distance below the largest is proportional to saturation.
    rgb = ops.cast(images, "float32")
    value = ops.maximum(ops.maximum(rgb[..., :1], rgb[..., 1:2]), rgb[..., 2:])
    return ops.cast(ops.clip((value - (value - rgb) * saturation) * exposure, 0, 255), dtype)
