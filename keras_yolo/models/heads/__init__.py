"""The heads. Each module defines `Head` objects, which the rows of `presets.MODELS` name."""

import pkgutil
from collections.abc import Iterator

import keras

from keras_yolo import presets
from keras_yolo.errors import UserError
from keras_yolo.models.heads.base import Head
from keras_yolo.models.heads.classifier import CLASSIFIER

# Importing every head also registers its layers with Keras.
MODEL_HEADS: dict[str, Head] = {
    name: pkgutil.resolve_name(f"{__name__}.{preset.head}")
    for name, preset in presets.MODELS.items()
}


def find_head(network: keras.Model) -> Head:
    """Return the head whose `class_layers` are in `network`, or raise a `UserError`."""
    names = set(_list_layer_names(network))
    for head in (*MODEL_HEADS.values(), CLASSIFIER):
        if names.issuperset(head.class_layers):
            return head
    raise UserError(
        f"The network {network.name} has no keras_yolo head. Build it with `build_network`, whose "
        "backbone may be your own."
    )


def _list_layer_names(network: keras.Model) -> Iterator[str]:
    for layer in network.layers:
        yield from _list_layer_names(layer) if isinstance(layer, keras.Model) else [layer.name]
