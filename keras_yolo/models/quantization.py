"""Preparing pretrained layers, before fine-tuning, for a small int8 quantization error."""

import keras
import numpy as np

from keras_yolo.models.layers import NORM_EPSILON, ConvNorm, PixelScaling


def round_kernel(layer: keras.Layer) -> None:
    """Round the kernel of the convolution `layer` as TFLite does. Frozen, it quantizes exactly."""
    kernel = layer.kernel.numpy()
    reduced_axes = (0, 1, 2) if layer.filters else (0, 1)
    step = np.abs(kernel).max(reduced_axes, keepdims=True) / 127 + 1e-20
    layer.kernel.assign(np.round(kernel / step) * step)


def fold_scaling(scaling: PixelScaling, stem: ConvNorm) -> None:
    """Fold `scaling` into `stem`, which then reads raw pixels. int8 represents those exactly.

    The padding of `stem` becomes black.
    """
    scale, offset = np.array(scaling.scale)[:, None], np.array(scaling.offset)[:, None]
    # The norm absorbs most of the factor, as one optimizer step would destroy so small a kernel.
    factor = scale.mean()
    stem.kernel.assign(stem.kernel.numpy() * scale / factor)
    round_kernel(stem)
    shift = (stem.kernel.numpy() * offset / scale).sum((0, 1, 2))
    stem.mean.assign(stem.mean.numpy() / factor - shift)
    stem.variance.assign((stem.variance.numpy() + NORM_EPSILON) / factor**2)
    scaling.scale, scaling.offset = (1.0,) * 3, (0.0,) * 3
