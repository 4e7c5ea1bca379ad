"""The public functions that build a network."""

from collections.abc import Sequence

import keras

from keras_yolo import presets
from keras_yolo.errors import UserError
from keras_yolo.files import StrPath
from keras_yolo.input_size import SizeLike
from keras_yolo.models.assembly import Backbone
from keras_yolo.models.initialization import NetworkRequest, initialize_network


def build_network(
    model: str | None = None,
    num_classes: int | None = None,
    *,
    weights: StrPath | None = None,
    class_names: Sequence[str] | None = None,
    backbone: Backbone | None = None,
    size: SizeLike | None = None,
    grid_size: int | None = None,
    boxes_per_cell: int | None = None,
) -> keras.Model:
    """Build a detection network.

    Args:
        model: A key of `presets.MODELS`. Defaults to that of `weights`, or to "yolo-mobile".
        num_classes: C. Defaults to the length of `class_names`, to that of `weights`, or to 20.
            With another count than that of `weights`, the class outputs are untrained.
        weights: A bundled model's name, "imagenet", a run directory, a `.keras` or Darknet
            `.weights` file, or timm's safetensors file. Defaults to random weights. If they have
            another head, only their backbone is used.
        class_names: The names of the classes. Those that `weights` has keep their weights.
        backbone: A key of `presets.BACKBONES`, or a function that maps images in 0..255 to
            `{stride: feature map}`. Defaults to the model's.
        size: The input size: N, "WxH" or (height, width). The grid head needs a square. Defaults
            to that of `weights`, or to 448.
        grid_size: The grid head's S. Defaults to that of `weights`, or to 7.
        boxes_per_cell: The grid head's B. Defaults to that of `weights`, or to 2.

    Returns:
        A functional model that takes RGB in 0..255. The grid head's output is
        (batch, S, S, 5·B + C), and the pyramid head's is (batch, cells, 4 + C).
    """
    if class_names is not None and num_classes not in (None, len(class_names)):
        raise UserError(
            f"`num_classes` is {num_classes}, but `class_names` has {len(class_names)}."
        )
    classes = num_classes if class_names is None else list(class_names)
    presets.require_range(
        "The class count", len(classes) if isinstance(classes, list) else classes, 1, 1_000_000
    )
    options = {"grid_size": grid_size, "boxes_per_cell": boxes_per_cell}
    head_options = {name: value for name, value in options.items() if value is not None}
    request = NetworkRequest("detect", classes, model, backbone, size, head_options)
    return initialize_network(request, weights or "none").network


def build_classifier(
    model: str | None = None,
    num_classes: int | None = None,
    *,
    weights: StrPath | None = None,
    backbone: Backbone | None = None,
    size: SizeLike | None = None,
) -> keras.Model:
    """Build a model's backbone with average pooling and one dense layer.

    Args:
        model: As in `build_network`.
        num_classes: Defaults to that of a classifier's `weights`, or to 1000.
        weights: As in `build_network`.
        backbone: As in `build_network`.
        size: The input size. Defaults to that of a classifier's `weights`, or to 224.

    Returns:
        A functional model from RGB in 0..255 to logits.
    """
    request = NetworkRequest("classify", num_classes, model, backbone, size)
    return initialize_network(request, weights or "none").network
