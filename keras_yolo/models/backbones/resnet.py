"""ResNet-18 and ResNet-50 (He et al., 2016)."""

from functools import partial

from keras import KerasTensor as Tensor
from keras import layers

from keras_yolo.models.backbones.base import (
    PREFIX,
    BackboneSpec,
    Features,
    PinnedWeights,
    apply_conv,
    apply_imagenet_scaling,
)


def _build_features(images: Tensor, depths: tuple[int, ...], bottleneck: bool) -> Features:
    x = apply_conv(apply_imagenet_scaling(images), "conv1", 64, 7, 2)
    x = layers.ZeroPadding2D(1, name=f"{PREFIX}pool_pad")(x)  # After a ReLU, 0 is the minimum.
    x = layers.MaxPooling2D(3, 2, name=f"{PREFIX}pool")(x)
    features = {}
    for stage, depth in enumerate(depths, 1):
        width = 32 * 2**stage
        for block_index in range(depth):
            name, skip = f"layer{stage}_{block_index}", x
            strides = 2 if stage > 1 and block_index == 0 else 1
            convs = [(width, 3, strides), (width, 3, 1)]
            if bottleneck:
                convs = [(width, 1, 1), (width, 3, strides), (4 * width, 1, 1)]
            for index, conv in enumerate(convs, 1):
                x = apply_conv(x, f"{name}_conv{index}", *conv, relu=index < len(convs))
            if skip.shape != x.shape:
                skip = apply_conv(skip, f"{name}_downsample_0", x.shape[-1], 1, strides, relu=False)
            x = layers.Add(name=f"{PREFIX}{name}_add")([x, skip])
            x = layers.ReLU(name=f"{PREFIX}{name}_relu")(x)
        features[2 * 2**stage] = x
    return features


RESNET18 = BackboneSpec(
    partial(_build_features, depths=(2, 2, 2, 2), bottleneck=False),
    PinnedWeights("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    first_tuned_layer=f"{PREFIX}layer3_0_conv1",
)
RESNET50 = BackboneSpec(
    partial(_build_features, depths=(3, 4, 6, 3), bottleneck=True),
    PinnedWeights("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    first_tuned_layer=f"{PREFIX}layer3_0_conv1",
)
