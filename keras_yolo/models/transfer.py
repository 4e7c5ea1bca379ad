"""Deriving one network from another: for a new input size, dtype policy or set of classes."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_yolo import presets
from keras_yolo.class_names import map_class_indices
from keras_yolo.errors import UserError, format_argument, format_cause
from keras_yolo.input_size import InputSize, SizeLike, convert_size, parse_size
from keras_yolo.models import quantization
from keras_yolo.models.backbones import get_backbone
from keras_yolo.models.backbones.base import SCALING_LAYER, get_backbone_layers
from keras_yolo.models.heads import find_head
from keras_yolo.models.heads.base import OUTPUT_LAYER, get_input_size
from keras_yolo.models.layers import ConvNorm


def resize_network(network: keras.Model, size: SizeLike | None) -> keras.Model:
    """Return a network that shares the layers of `network`, for inputs of `size` if it is given."""
    current_size = get_input_size(network)
    if size is None or convert_size(size) == current_size:
        return network
    size = parse_size(size)
    argument, head = format_argument("size", size.to_option()), find_head(network)
    if head.has_fixed_size:
        raise UserError(
            f"{argument}: this model has {head.description}, which fits only the size that it was "
            f"trained at, {current_size}. Omit `size`."
        )
    try:
        return _clone_network(network, size, lambda layer: layer)
    except ValueError as error:  # from a layer of a custom backbone
        raise UserError(
            f"{argument}: the backbone fits only {current_size} ({format_cause(error)}). Omit "
            "`size`, and train with `full_size=True`."
        ) from error


def clone_with_policy(network: keras.Model, policy: str) -> keras.Model:
    """Return a copy of `network` under the Keras dtype `policy`. Its output stays float32."""

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        if not isinstance(layer, keras.Layer):  # an op in a custom backbone, which has no policy
            return layer
        return _clone_layer(layer, dtype="float32" if layer.name == OUTPUT_LAYER else policy)

    clone = _clone_network(network, get_input_size(network), clone_layer)
    for target, source in zip(clone.weights, network.weights, strict=True):
        target.assign(source)
    return clone


def replace_classes(
    network: keras.Model, source_names: Sequence[str], target_names: Sequence[str]
) -> keras.Model:
    """Return a network with new class layers, which shares its other layers with `network`.

    Args:
        network: A detector or a classifier.
        source_names: Its class names.
        target_names: The new class names. Those among `source_names` keep their weights. For
            the others, see `Head.new_classes_start_at_mean`.
    """
    if list(source_names) == list(target_names):
        return network
    head = find_head(network)
    group_count = head.count_class_groups(network)
    replacements = {}

    def replace_layer(layer: keras.Layer) -> keras.Layer:
        if layer.name not in head.class_layers:
            return _clone_layer(layer) if layer.name == OUTPUT_LAYER else layer
        width = layer.bias.shape[0] + group_count * (len(target_names) - len(source_names))
        key = "units" if isinstance(layer, keras.layers.Dense) else "filters"
        replacements[layer] = _clone_layer(layer, **{key: width})
        return replacements[layer]

    result = _clone_network(network, get_input_size(network), replace_layer)
    indices = map_class_indices(target_names, source_names)
    for source_layer, target_layer in replacements.items():
        box_depth = source_layer.bias.shape[0] // group_count - len(source_names)
        columns = np.array([*range(box_depth), *np.where(indices < 0, -1, indices + box_depth)])
        for source, target in zip(source_layer.weights, target_layer.weights, strict=True):
            trained = source.numpy().reshape(-1, group_count, box_depth + len(source_names))
            initial = target.numpy().reshape(-1, group_count, len(columns))
            if head.new_classes_start_at_mean:
                initial = trained[..., box_depth:].mean(-1, keepdims=True)
            merged = np.where(columns < 0, initial, trained[..., columns])
            target.assign(merged.reshape(target.shape))
    return result


def copy_backbone(source: keras.Model, target: keras.Model) -> None:
    """Copy the backbone weights of the network `source` into the network `target`."""
    for layer in get_backbone_layers(target):
        layer.set_weights(source.get_layer(layer.name).get_weights())
    copy_scaling(source, target)


def copy_scaling(source: keras.Model, target: keras.Model) -> None:
    """Give `target` the input normalization of `source`, which copied weights depend on."""
    source_layer, target_layer = source.get_layer(SCALING_LAYER), target.get_layer(SCALING_LAYER)
    target_layer.scale, target_layer.offset = source_layer.scale, source_layer.offset


def freeze_early_layers(network: keras.Model) -> None:
    """Freeze the backbone layers of `network` before its `BackboneSpec.first_tuned_layer`."""
    # A stored model need not name its backbone, so the layer names identify it.
    boundaries = {get_backbone(name).first_tuned_layer for name in presets.BACKBONES}
    layers = get_backbone_layers(network)
    boundary = next((index for index, x in enumerate(layers) if x.name in boundaries), 0)
    for index, layer in enumerate(layers):
        # oneDNN has no fast gradient for a depthwise kernel larger than 3×3.
        is_slow = isinstance(layer, ConvNorm) and not layer.filters and layer.kernel_size > 3
        if index < boundary or is_slow:
            layer.trainable = False
            quantization.round_kernel(layer)


def _clone_layer(layer: keras.Layer, **changes: Any) -> keras.Layer:
    return type(layer).from_config(layer.get_config() | changes)


def _clone_network(
    network: keras.Model, size: InputSize, map_layer: Callable[[keras.Layer], keras.Layer]
) -> keras.Model:
    return keras.models.clone_model(network, keras.Input((*size, 3), name="images"), map_layer)
