"""Darknet's `.cfg` files, for the YOLOv1 networks and their classifiers, as Keras networks."""

from dataclasses import dataclass, field
from pathlib import Path

import keras
from keras import KerasTensor as Tensor
from keras import layers

from keras_yolo.errors import UserError, format_cause
from keras_yolo.files import read_lines
from keras_yolo.models.backbones.base import SCALING_LAYER
from keras_yolo.models.heads import grid
from keras_yolo.models.layers import (
    LEAKY_SLOPE,
    ConvNorm,
    LocallyConnected,
    PixelScaling,
    apply_darknet_conv,
    apply_darknet_dense,
)
from keras_yolo.presets import DARKNET_MODEL

MAX_PARAMETERS = 600_000_000
_SHORT_NAMES = {"network": "net", "conv": "convolutional", "max": "maxpool", "conn": "connected"}
_CLASSIFIER_SECTIONS = ("avgpool", "softmax", "cost")
_DETECTOR_SECTIONS = (
    "net",
    "crop",
    "convolutional",
    "maxpool",
    "local",
    "dropout",
    "connected",
    "detection",
)


@dataclass
class Section:
    kind: str
    options: dict[str, str] = field(default_factory=dict)

    def get_int(self, key: str, default: int | None = None) -> int:
        """Return the option `key` as an integer. It is required unless there is a `default`."""
        return int(self.options[key] if default is None else self.options.get(key, default))

    def require_value(self, key: str, default: object, *allowed: object) -> None:
        """Raise `ValueError` unless the option `key`, or else `default`, is among `allowed`."""
        if (value := self.options.get(key, str(default))) not in map(str, allowed):
            raise ValueError(f"[{self.kind}] has {key}={value}, which no YOLOv1 network has")


def parse_cfg(path: Path) -> list[Section]:
    """Return the sections of the `.cfg` file at `path`."""
    sections: list[Section] = []
    for line in ("".join(line.partition("#")[0].split()) for line in read_lines(path)):
        if line.startswith("["):
            kind = line.strip("[]")
            sections.append(Section(_SHORT_NAMES.get(kind, kind)))
        elif line and line[0] != ";":
            key, equals, value = line.partition("=")
            if not equals or not sections:
                raise UserError(f"{path}: expected [section] or key=value, not {line[:40]!r}.")
            sections[-1].options.setdefault(key, value)
    for section in sections:
        if section.kind not in _DETECTOR_SECTIONS + _CLASSIFIER_SECTIONS:
            raise UserError(
                f"{path}: [{section.kind}] belongs to a later YOLO or another kind of network. "
                "Only YOLOv1 networks, which end in [detection], and their classifiers are read."
            )
    return sections


def build_network(path: Path) -> tuple[keras.Model, int]:
    """Build the network that the `.cfg` file at `path` describes.

    Returns:
        The network and its class count. For a classifier, its convolutions alone and 0.
    """
    sections = parse_cfg(path)
    try:
        return _build_from_sections(sections)
    except (KeyError, ValueError, IndexError, ZeroDivisionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else format_cause(error)
        raise UserError(f"{path}: {cause}. Use the .cfg that the weights came with.") from error


def _build_from_sections(sections: list[Section]) -> tuple[keras.Model, int]:
    net, *body = sections
    size, is_unit_range = net.get_int("width"), True
    net.require_value("height", None, size)
    net.require_value("channels", 3, 3)
    if body[0].kind == "crop":
        crop = body.pop(0)
        size, is_unit_range = crop.get_int("crop_width"), bool(crop.get_int("noadjust", 0))
    scale, offset = (1 / 255, 0) if is_unit_range else (2 / 255, -1)
    images = keras.Input((size, size, 3), name="images")
    x = PixelScaling([scale] * 3, [offset] * 3, name=SCALING_LAYER)(images)
    if body[-1].kind != "detection":
        for index, section in enumerate(body):
            if section.kind in _CLASSIFIER_SECTIONS:
                break
            x = _apply_section(x, section, index)
        return keras.Model(images, x, name=DARKNET_MODEL), 0

    *body, last, detection = body
    for index, section in enumerate(body):
        x = _apply_section(x, section, index)
    detection.require_value("sqrt", 0, 1)
    detection.require_value("softmax", 0, 0)
    grid_size, class_count = detection.get_int("side", 7), detection.get_int("classes")
    depth = 5 * detection.get_int("num", 1) + class_count
    last.require_value("output", None, grid_size * grid_size * depth)
    last.require_value("activation", "logistic", "linear")
    output = grid.apply_output_layers(_flatten(x), grid_size, depth)
    return keras.Model(images, output, name=DARKNET_MODEL), class_count


def _apply_section(x: Tensor, section: Section, index: int) -> Tensor:
    name = f"{section.kind}{index}"
    if section.kind == "dropout":
        return layers.Dropout(float(section.options.get("probability", 0.5)), name=name)(x)
    strides = section.get_int("stride", 1)
    if section.kind == "maxpool":
        kernel_size = section.get_int("size", strides)
        section.require_value("size", strides, 2)
        return layers.MaxPooling2D(kernel_size, strides, "same", name=name)(x)
    section.require_value("activation", "logistic", "leaky", "linear")
    activation = section.options["activation"]
    if section.kind == "connected":
        section.require_value("batch_normalize", 0, 0)
        x, units = _flatten(x), section.get_int("output")
        _require_parameter_limit(x.shape[-1] * units)
        return apply_darknet_dense(x, units, name=name, leaky=activation == "leaky")
    filters, kernel_size = section.get_int("filters"), section.get_int("size", 1)
    section.require_value("pad", 0, 1, 0 if kernel_size == 1 else 1)
    section.require_value("groups", 1, 1)
    if section.kind == "local":
        section.require_value("stride", 1, 1)
        _require_parameter_limit(x.shape[1] * x.shape[2] * x.shape[3] * filters * kernel_size**2)
        x = LocallyConnected(filters, kernel_size, name=name)(x)
        return (
            layers.LeakyReLU(LEAKY_SLOPE, name=f"{name}_leaky")(x) if activation == "leaky" else x
        )
    _require_parameter_limit(x.shape[-1] * filters * kernel_size**2)
    if section.get_int("batch_normalize", 0):
        return ConvNorm(filters, kernel_size, strides, activation, name=name)(x)
    return apply_darknet_conv(
        x, filters, kernel_size, strides, name=name, leaky=activation == "leaky"
    )


def _flatten(x: Tensor) -> Tensor:
    """Darknet flattens by channel, row and column."""
    if len(x.shape) == 2:
        return x
    return layers.Flatten(name="flatten")(layers.Permute((3, 1, 2), name="channels_first")(x))


def _require_parameter_limit(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise ValueError(f"a layer has more than the limit of {MAX_PARAMETERS:,} parameters")
