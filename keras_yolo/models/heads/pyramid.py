"""An anchor-free feature pyramid head. A cell holds x, y, log w, log h, then the class logits."""

import math
from dataclasses import dataclass

import keras
from keras import KerasTensor as Tensor
from keras import layers, ops

from keras_yolo.input_size import InputSize
from keras_yolo.models.backbones.base import Features
from keras_yolo.models.box_coding import (
    PYRAMID_STRIDES,
    compute_cell_geometry,
    decode_corners,
    mark_non_square,
)
from keras_yolo.models.heads.base import OUTPUT_LAYER, DetectionHead, get_input_size
from keras_yolo.models.layers import ConvNorm, Shape, Upsample, register
from keras_yolo.models.losses.pyramid import PyramidLoss

_EXPANSIONS = (2, 3, 4)  # of the residual blocks at each stride


@dataclass(frozen=True)
class PyramidHead(DetectionHead):
    """Top-down and bottom-up paths, with the output (batch, cells, 4 + C), finest level first.

    Args:
        widths: The number of channels at strides 8, 16 and 32.
    """

    widths: tuple[int, int, int]

    description = "an anchor-free feature pyramid head"
    class_layers = tuple(f"head_{stride}_classes" for stride in PYRAMID_STRIDES)
    box_layers = tuple(f"head_{stride}_boxes" for stride in PYRAMID_STRIDES)
    required_strides = PYRAMID_STRIDES
    decodes_to_logits = True
    new_classes_start_at_mean = True  # The mean logit separates objects from the background.

    def build(self, features: Features, class_count: int, **options: int) -> Tensor:
        levels = list(zip(PYRAMID_STRIDES, self.widths, _EXPANSIONS, strict=True))
        inputs = [features[stride] for stride in PYRAMID_STRIDES]
        merged: list[Tensor] = []
        for (stride, width, expansion), x in reversed(list(zip(levels, inputs, strict=True))):
            name = f"head_{stride}"
            x = ConvNorm(width, activation="linear", name=f"{name}_lateral")(x)
            if merged:
                coarser = ConvNorm(width, activation="linear", name=f"{name}_context")(merged[0])
                x = layers.Add(name=f"{name}_add")([x, Upsample(name=f"{name}_upsample")(coarser)])
            else:
                x = _apply_pyramid_pooling(x, name)
            merged.insert(0, _apply_residual_block(x, expansion, f"{name}_top_down"))

        outputs, finer = [], None
        for (stride, width, expansion), x in zip(levels, merged, strict=True):
            name = f"head_{stride}"
            if finer is not None:
                finer = _apply_separable_conv(finer, width, f"{name}_downsample", strides=2)
                x = layers.Add(name=f"{name}_downsample_add")([x, finer])
                x = _apply_residual_block(x, expansion, f"{name}_bottom_up")
            finer = x
            box_features = _apply_separable_conv(x, min(width, 64), f"{name}_box")
            class_features = _apply_separable_conv(x, max(width, 8 * stride), f"{name}_class")
            prior = -4.0 - math.log(32 / stride) * 2
            # Boxes and classes differ in range, so each needs its own tensor and int8 scale.
            outputs += [
                _apply_output_conv(box_features, 4, 0.0, f"{name}_boxes"),
                _apply_output_conv(class_features, class_count, prior, f"{name}_classes"),
            ]
        return Cells(dtype="float32", name=OUTPUT_LAYER)(outputs)

    def decode(self, output: Tensor, size: InputSize, class_count: int) -> tuple[Tensor, Tensor]:
        box_outputs, logits = _split_output(output)
        cells = compute_cell_geometry(size)
        offsets, log_sizes = box_outputs[..., :2], box_outputs[..., 2:]
        corners = decode_corners(offsets, log_sizes, cells[:, :2], cells[:, 2:])
        return ops.concatenate(corners, -1), logits

    def build_loss(self, network: keras.Model, class_count: int) -> tuple[PyramidLoss, list]:
        loss = PyramidLoss(get_input_size(network), validate_targets=False)
        return loss, loss.term_metrics()


def _apply_pyramid_pooling(x: Tensor, name: str) -> Tensor:
    """Mix each cell with the maxima of its 5×5 and 9×9 neighborhoods."""
    pooled = [x]
    for index in range(2):
        pooled.append(layers.MaxPooling2D(5, 1, "same", name=f"{name}_pool{index}")(pooled[-1]))
    joined = layers.Concatenate(name=f"{name}_pool_concat")(pooled)
    return ConvNorm(x.shape[-1], activation="linear", name=f"{name}_pool_merge")(joined)


def _apply_residual_block(x: Tensor, expansion: int, name: str) -> Tensor:
    """An inverted residual block (Sandler et al., 2018)."""
    y = ConvNorm(x.shape[-1] * expansion, name=f"{name}_expand")(x)
    y = ConvNorm(None, 3, name=f"{name}_depthwise")(y)
    y = ConvNorm(x.shape[-1], activation="linear", name=f"{name}_project")(y)
    return layers.Add(name=f"{name}_add")([x, y])


def _apply_separable_conv(x: Tensor, filters: int, name: str, strides: int = 1) -> Tensor:
    x = ConvNorm(None, 3, strides, activation="linear", name=f"{name}_depthwise")(x)
    return ConvNorm(filters, name=f"{name}_pointwise")(x)


def _apply_output_conv(x: Tensor, channels: int, bias: float, name: str) -> Tensor:
    return layers.Conv2D(
        channels,
        1,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        bias_initializer=keras.initializers.Constant(bias),  # Nearly every cell is background.
        name=name,
    )(x)


@register
class Cells(layers.Layer):
    """Gather the box map and class map of each level into (batch, cells, 4 + C)."""

    def call(self, maps: list[Tensor]) -> Tensor:
        rows = [ops.reshape(x, (-1, x.shape[1] * x.shape[2], x.shape[3])) for x in maps]
        boxes, logits = ops.concatenate(rows[0::2], 1), ops.concatenate(rows[1::2], 1)
        output = ops.concatenate([boxes, logits], -1)
        if maps[0].shape[1] != maps[0].shape[2]:
            mark_non_square(output)
        return output

    def compute_output_shape(self, shapes: list[Shape]) -> Shape:
        return (shapes[0][0], sum(s[1] * s[2] for s in shapes[::2]), 4 + shapes[1][3])


def _split_output(output: Tensor) -> tuple[Tensor, Tensor]:
    # In a TensorFlow graph, bypass the last concatenation of `Cells`. The TFLite converter keeps
    # it otherwise, and has to dequantize and copy every logit for it.
    producer = getattr(output, "op", None)
    if producer is not None and producer.type == "ConcatV2":
        *parts, _axis = producer.inputs
        if [part.shape[-1] for part in parts] == [4, output.shape[-1] - 4]:
            return parts[0], parts[1]
    return output[..., :4], output[..., 4:]


NARROW = PyramidHead((48, 96, 128))
WIDE = PyramidHead((96, 128, 192))
