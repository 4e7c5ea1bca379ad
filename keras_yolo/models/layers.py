"""The layers that Keras lacks."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor as Tensor
from keras import layers, ops

register = keras.saving.register_keras_serializable(package="keras_yolo")

type Shape = tuple[Any, ...]
LEAKY_SLOPE = 0.1
NORM_EPSILON = 1e-5  # PyTorch's and Darknet's
NORM_MOMENTUM = 0.9  # Keras's 0.99 needs more steps to converge than a small dataset has.


@register
class ConvNorm(layers.Layer):
    """Convolution, batch norm and activation, padded equally on every side.

    Unless batch statistics are in use, the norm is folded into the kernel, which saves
    several passes over the feature map.

    Args:
        filters: The number of output channels, or None for a depthwise convolution.
        kernel_size: The height and width of the kernel.
        strides: The stride in both directions.
        activation: "relu", "leaky" or "linear".
        **kwargs: The arguments of `keras.Layer`.
    """

    def __init__(
        self,
        filters: int | None,
        kernel_size: int = 1,
        strides: int = 1,
        activation: str = "relu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.strides = filters, kernel_size, strides
        self.activation = activation

    def build(self, shape: Shape) -> None:
        def add_weight(name: str, shape: Shape, initializer: Any, trainable: bool = True) -> Any:
            return self.add_weight(
                shape,
                initializer,
                name=name,
                trainable=trainable,
                autocast=False,
                aggregation="mean",
            )

        channels = (self.filters or shape[-1],)
        kernel_shape = (self.kernel_size, self.kernel_size, shape[-1], self.filters or 1)
        self.kernel = add_weight("kernel", kernel_shape, "glorot_uniform")
        self.gamma = add_weight("gamma", channels, "ones")
        self.beta = add_weight("beta", channels, "zeros")
        self.mean = add_weight("mean", channels, "zeros", trainable=False)
        self.variance = add_weight("variance", channels, "ones", trainable=False)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if training and self.trainable:
            x, *statistics = _normalize(self._convolve(x, self.kernel), self.gamma, self.beta)
            for moving, value in zip((self.mean, self.variance), statistics, strict=True):
                moving.assign(moving * NORM_MOMENTUM + value * (1 - NORM_MOMENTUM))
        else:
            kernel, bias = self.fold_norm()
            # Keras turns the sum with a vector into BiasAdd, which fuses with the convolution.
            x = ops.add(self._convolve(x, kernel), ops.cast(bias, x.dtype))
        if self.activation == "leaky":
            return ops.leaky_relu(x, LEAKY_SLOPE)
        return ops.relu(x) if self.activation == "relu" else x

    def fold_norm(self) -> tuple[Tensor, Tensor]:
        """Return the kernel and bias of the equivalent convolution without a norm."""
        scale = self.gamma * ops.rsqrt(self.variance + NORM_EPSILON)
        kernel = self.kernel * (scale if self.filters else scale[:, None])
        return kernel, self.beta - self.mean * scale

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        convolve = ops.conv if self.filters else ops.depthwise_conv
        if self.strides == 1 or self.kernel_size == 1:
            return convolve(x, ops.cast(kernel, x.dtype), self.strides, "same")
        padding = (self.kernel_size // 2,) * 2  # At stride 2, "same" pads one side more.
        padded = ops.pad(x, ((0, 0), padding, padding, (0, 0)))
        # oneDNN's gradients of a strided depthwise convolution are 20 times slower in bfloat16.
        dtype = x.dtype if self.filters or keras.backend.backend() == "jax" else "float32"
        y = convolve(ops.cast(padded, dtype), ops.cast(kernel, dtype), self.strides, "valid")
        return ops.cast(y, x.dtype)

    def compute_output_shape(self, shape: Shape) -> Shape:
        height, width = (length and -(-length // self.strides) for length in shape[1:3])
        return (shape[0], height, width, self.filters or shape[-1])

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "strides", "activation")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _normalize(x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `x` normalized by its batch statistics, its mean and its variance."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # One kernel, three times as fast on a CPU as the separate ops.
        return tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=NORM_EPSILON)
    x_float32 = ops.cast(x, "float32")
    # Both means are independent of each other, so XLA computes them in one pass.
    mean, mean_square = ops.mean(x_float32, (0, 1, 2)), ops.mean(ops.square(x_float32), (0, 1, 2))
    variance = ops.relu(mean_square - ops.square(mean))
    normalized = ops.batch_normalization(x_float32, mean, variance, -1, beta, gamma, NORM_EPSILON)
    return ops.cast(normalized, x.dtype), mean, variance


@register
class PixelScaling(layers.Layer):
    """Multiply by `scale` and add `offset`, per channel. `Rescaling` is much slower at this."""

    def __init__(self, scale: Sequence[float], offset: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = tuple(scale), tuple(offset)

    def call(self, x: Tensor) -> Tensor:
        if self.scale == (1, 1, 1) and not any(self.offset):
            return ops.cast(x, self.compute_dtype)
        _, height, width, _ = x.shape
        # Whole rows vectorize; three channels at a time do not.
        rows = ops.reshape(ops.cast(x, self.compute_dtype), (-1, height, width * 3))
        scale, offset = (ops.array(v * width, rows.dtype) for v in (self.scale, self.offset))
        return ops.reshape(rows * scale + offset, (-1, height, width, 3))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"scale": self.scale, "offset": self.offset}


@register
class Gain(layers.Layer):
    """A non-trainable factor for each channel, initially 1."""

    def build(self, shape: Shape) -> None:
        self.kernel = self.add_weight((1, 1, shape[-1], 1), "ones", trainable=False, name="kernel")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        # As a convolution, each factor gets an int8 scale of its own.
        return x * self.kernel[0, 0, :, 0] if training else ops.depthwise_conv(x, self.kernel)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape


@register
class Upsample(layers.Layer):
    """Double the height and width in one op; `UpSampling2D` exports as a chain of them."""

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if training:  # XLA cannot compile the gradient of a resize.
            return ops.repeat(ops.repeat(x, 2, axis=1), 2, axis=2)
        return ops.image.resize(x, (x.shape[1] * 2, x.shape[2] * 2), interpolation="nearest")

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], shape[1] * 2, shape[2] * 2, shape[3])


@register
class LocallyConnected(layers.Layer):
    """Darknet's `[local]`: a padded convolution at stride 1 with a kernel for every position.

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's height and width.
        **kwargs: The arguments of `keras.layers.Layer`.
    """

    def __init__(self, filters: int, kernel_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size = filters, kernel_size

    def build(self, shape: Shape) -> None:
        _, height, width, channels = shape
        patch = self.kernel_size**2 * channels
        limit = (2 / patch) ** 0.5
        uniform = keras.initializers.RandomUniform(-limit, limit)
        self.kernel = self.add_weight((height * width, patch, self.filters), uniform, name="kernel")
        self.bias = self.add_weight((height, width, self.filters), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        _, height, width, _ = x.shape
        padding, shifts = (self.kernel_size // 2,) * 2, range(self.kernel_size)
        x = ops.pad(x, ((0, 0), padding, padding, (0, 0)))
        patches = [x[:, dy : dy + height, dx : dx + width] for dy in shifts for dx in shifts]
        rows = ops.reshape(ops.concatenate(patches, -1), (-1, *self.kernel.shape[:2]))
        products = ops.matmul(ops.transpose(rows, (1, 0, 2)), self.kernel)
        return ops.reshape(ops.transpose(products, (1, 0, 2)), (-1, *self.bias.shape)) + self.bias

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:3], self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"filters": self.filters, "kernel_size": self.kernel_size}


def apply_darknet_conv(
    x: Tensor,
    filters: int,
    kernel_size: int,
    strides: int = 1,
    *,
    name: str,
    leaky: bool = True,
    init_variance: float = 2.0,
) -> Tensor:
    """Apply a convolution with a bias and no norm, as in the paper.

    Args:
        x: The input tensor.
        filters: The number of output channels.
        kernel_size: The kernel's height and width.
        strides: The stride on both axes.
        name: The layer's name.
        leaky: Whether a leaky ReLU follows.
        init_variance: The variance of the initial weights, times the fan-in.
    """
    if strides > 1:
        x = layers.ZeroPadding2D(kernel_size // 2, name=f"{name}_pad")(x)
    padding = "valid" if strides > 1 else "same"
    normal = keras.initializers.VarianceScaling(init_variance)
    options = {"kernel_initializer": normal, "name": name}
    x = layers.Conv2D(filters, kernel_size, strides, padding, **options)(x)
    return layers.LeakyReLU(LEAKY_SLOPE, name=f"{name}_leaky")(x) if leaky else x


def apply_darknet_dense(
    x: Tensor, units: int, *, name: str, leaky: bool = True, init_scale: float = 1.0
) -> Tensor:
    """Apply a dense layer that is initialized as in Darknet.

    Args:
        x: The input tensor.
        units: The output size.
        name: The layer's name.
        leaky: Whether a leaky ReLU follows.
        init_scale: The initial weights lie within ±`init_scale`·√(2 / fan-in).
    """
    uniform = keras.initializers.VarianceScaling(init_scale**2 * 2 / 3, distribution="uniform")
    x = layers.Dense(units, kernel_initializer=uniform, name=name)(x)
    return layers.LeakyReLU(LEAKY_SLOPE, name=f"{name}_leaky")(x) if leaky else x
