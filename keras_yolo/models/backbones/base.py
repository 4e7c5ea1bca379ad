"""The definition of a backbone, and the layers that several backbones use."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
from keras import KerasTensor as Tensor

from keras_yolo.models.layers import ConvNorm, PixelScaling

PREFIX = "backbone_"  # of every backbone layer's name
SCALING_LAYER = f"{PREFIX}scaling"
type Features = dict[int, Tensor]  # feature maps by stride


@dataclass(frozen=True)
class PinnedWeights:
    """A commit of a Hugging Face repository with timm's `model.safetensors`."""

    repository: str
    revision: str


@dataclass(frozen=True)
class BackboneSpec:
    """Everything that is specific to one backbone.

    Args:
        build: Maps RGB images in 0..255 to their feature maps by stride.
        weights: The ImageNet weights. After `PREFIX`, the layers then have timm's names.
        first_tuned_layer: The layers before this one are frozen in fine-tuning. They hold few of
            the weights but the largest feature maps, and so most of the backward pass's cost.
        post_load: Modifies a network after its ImageNet weights are loaded.
    """

    build: Callable[[Tensor], Features]
    weights: PinnedWeights | None = None
    first_tuned_layer: str | None = None
    post_load: Callable[[keras.Model], None] | None = None


def get_backbone_layers(network: keras.Model) -> list[keras.Layer]:
    """Return the backbone layers of `network` that have weights, in topological order."""
    return [layer for layer in network.layers if layer.name.startswith(PREFIX) and layer.weights]


def apply_imagenet_scaling(images: Tensor) -> Tensor:
    """Normalize `images` in 0..255 by ImageNet's channel means and standard deviations."""
    means, stds = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    offset = [-mean / std for mean, std in zip(means, stds, strict=True)]
    return PixelScaling([1 / (255 * std) for std in stds], offset, name=SCALING_LAYER)(images)


def apply_conv(
    x: Tensor, name: str, filters: int | None, kernel_size: int, strides: int = 1, relu: bool = True
) -> Tensor:
    """Apply a `ConvNorm`.

    Args:
        x: The input tensor.
        name: The layer's name, without `PREFIX`.
        filters: The number of output channels, or None for a depthwise convolution.
        kernel_size: The kernel's height and width.
        strides: The stride on both axes.
        relu: Whether a ReLU follows.
    """
    activation = "relu" if relu else "linear"
    return ConvNorm(filters, kernel_size, strides, activation, name=PREFIX + name)(x)
