"""Joining a backbone and a head into one flat functional model."""

from collections.abc import Callable

import keras
from keras import KerasTensor as Tensor

from keras_yolo.errors import UserError, format_argument
from keras_yolo.input_size import InputSize
from keras_yolo.models.backbones import get_backbone
from keras_yolo.models.backbones.base import PREFIX, Features
from keras_yolo.models.heads.base import Head

type Backbone = str | Callable[[Tensor], Features]  # a key of `presets.BACKBONES`, or a builder


def assemble_network(
    name: str,
    backbone: Backbone,
    head: Head,
    size: InputSize,
    class_count: int,
    **head_options: int,
) -> keras.Model:
    """Build a network that takes RGB in 0..255, with an untrained head.

    Args:
        name: The network's name.
        backbone: A backbone's name, or a function from images to feature maps by stride.
        head: The head.
        size: The input size.
        class_count: The number of classes.
        **head_options: The options of `Head.build`.
    """
    if head.has_fixed_size and not size.is_square:
        raise UserError(
            f"{format_argument('size', size.to_option())}: {name} has {head.description}, which "
            "needs a square input. Give one number, or choose a `model` with a pyramid head."
        )
    images = keras.Input((*size, 3), name="images")
    if isinstance(backbone, str):
        features = get_backbone(backbone).build(images)
    else:
        features = _build_custom_features(backbone, images, head)
    network = keras.Model(images, head.build(features, class_count, **head_options), name=name)
    head.initialize_weights(network, class_count)
    return network


def _build_custom_features(
    build: Callable[[Tensor], Features], images: Tensor, head: Head
) -> Features:
    features = build(images)
    if not isinstance(features, dict) or not features:
        raise UserError("`backbone` must return a dict that maps strides to feature maps.")
    for stride in head.required_strides:
        expected = tuple(length // stride for length in images.shape[1:3])
        actual = features[stride].shape[1:3] if stride in features else None
        if actual != expected:
            raise UserError(
                f"`backbone` must return a feature map of height and width {expected} at stride "
                f"{stride}, not {actual}. Use padding='same' in its strided layers."
            )
    # The prefix gives these layers the backbone's learning rate.
    for layer in keras.Model(images, list(features.values())).layers[1:]:
        layer.name = PREFIX + layer.name.removeprefix(PREFIX)
    return features
