"""MobileNetV4-Conv-Small (Qin et al., 2024), and the preparation of its weights for int8."""

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import layers

from keras_yolo.models import quantization
from keras_yolo.models.backbones.base import (
    PREFIX,
    SCALING_LAYER,
    BackboneSpec,
    Features,
    PinnedWeights,
    apply_conv,
    apply_imagenet_scaling,
)
from keras_yolo.models.layers import Gain

# The filters of each stage, and for each block: the kernel sizes of the first and the second
# depthwise convolution (0 for none), and the expansion.
_STAGES = {
    2: (96, ((5, 5, 3), *((0, 3, 2),) * 4, (3, 0, 4))),
    3: (128, ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))),
}
# The blocks whose channels are equalized, and the layer that consumes each.
_EQUALIZED_BLOCKS = {
    "blocks_2_4": "blocks_2_5_dw_start_conv",
    "blocks_2_5": "blocks_3_0_dw_start_conv",
}


def _build_features(images: Tensor) -> Features:
    x = apply_conv(apply_imagenet_scaling(images), "conv_stem", 32, 3, 2)
    for stage, (expanded_filters, filters) in enumerate(((32, 32), (96, 64))):
        x = apply_conv(x, f"blocks_{stage}_0_conv", expanded_filters, 3, 2)
        x = apply_conv(x, f"blocks_{stage}_1_conv", filters, 1)
    features = {8: x}
    for stage, (filters, blocks) in _STAGES.items():
        for index, (start_kernel_size, mid_kernel_size, expansion) in enumerate(blocks):
            name, skip = f"blocks_{stage}_{index}", x
            if start_kernel_size:
                x = apply_conv(x, f"{name}_dw_start_conv", None, start_kernel_size, relu=False)
            x = apply_conv(x, f"{name}_pw_exp_conv", x.shape[-1] * expansion, 1)
            if mid_kernel_size:
                x = apply_conv(x, f"{name}_dw_mid_conv", None, mid_kernel_size, 1 if index else 2)
            x = apply_conv(x, f"{name}_pw_proj_conv", filters, 1, relu=False)
            if name in _EQUALIZED_BLOCKS:
                skip = Gain(name=f"{PREFIX}{name}_gain")(skip)
            if index:
                x = layers.Add(name=f"{PREFIX}{name}_add")([x, skip])
        features[4 * 2**stage] = x
    return features | {32: apply_conv(x, "blocks_4_0_conv", 960, 1)}


def _prepare_for_int8(network: keras.Model) -> None:
    stem = network.get_layer(f"{PREFIX}conv_stem")
    quantization.fold_scaling(network.get_layer(SCALING_LAYER), stem)
    _equalize_channels(network)


def _equalize_channels(network: keras.Model) -> None:
    """In stage 2's last blocks, some channels have 30 times the range of others.

    They are scaled down, and up again in the consuming layer, so the features do not change.
    """
    mean, variance, scales = 0.0, 0.0, 1.0  # by channel of the residual sum
    for index in range(6):
        block = f"blocks_2_{index}"
        projection = network.get_layer(f"{PREFIX}{block}_pw_proj_conv")
        mean, variance = mean + projection.beta.numpy(), variance + projection.gamma.numpy() ** 2
        if consumer_name := _EQUALIZED_BLOCKS.get(block):
            ranges = np.abs(mean) + 4 * np.sqrt(variance)
            previous_scales, scales = scales, np.maximum(ranges / np.percentile(ranges, 25), 1)
            for weight in (projection.gamma, projection.beta):
                weight.assign(weight.numpy() / scales)
            gain = network.get_layer(f"{PREFIX}{block}_gain")
            gain.kernel.assign((previous_scales / scales).reshape(1, 1, -1, 1))
            consumer = network.get_layer(PREFIX + consumer_name)
            consumer.kernel.assign(consumer.kernel.numpy() * scales[:, None])


MOBILENET = BackboneSpec(
    _build_features,
    PinnedWeights(
        "timm/mobilenetv4_conv_small.e2400_r224_in1k", "331fb803779522b685cf942e15f914fb6741c1eb"
    ),
    first_tuned_layer=f"{PREFIX}blocks_2_0_pw_proj_conv",
    post_load=_prepare_for_int8,
)
