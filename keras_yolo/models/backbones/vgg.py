"""VGG-16 (Simonyan and Zisserman, 2015)."""

from keras import KerasTensor as Tensor
from keras import layers

from keras_yolo.models.backbones.base import (
    PREFIX,
    BackboneSpec,
    Features,
    PinnedWeights,
    apply_imagenet_scaling,
)


def _build_features(images: Tensor) -> Features:
    x = apply_imagenet_scaling(images)
    features, index = {}, 0  # timm numbers convolutions, activations and pools in one sequence.
    for stage, (filters, depth) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        for _ in range(depth):
            x = layers.Conv2D(
                filters,
                3,
                padding="same",
                activation="relu",
                kernel_initializer="he_normal",
                name=f"{PREFIX}features_{index}",
            )(x)
            index += 2
        x = layers.MaxPooling2D(name=f"{PREFIX}features_{index}")(x)
        index += 1
        features[2**stage] = x
    return features


VGG16 = BackboneSpec(
    _build_features,
    PinnedWeights("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"),
    first_tuned_layer=f"{PREFIX}features_10",
)
