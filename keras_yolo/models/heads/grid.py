"""The paper's head. A cell holds B × (x, y, √w, √h, confidence), then the class probabilities."""

from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import layers, ops

from keras_yolo.input_size import InputSize
from keras_yolo.models.backbones import rescaling
from keras_yolo.models.backbones.base import Features
from keras_yolo.models.box_coding import split_grid_output
from keras_yolo.models.heads import grid_initialization
from keras_yolo.models.heads.base import OUTPUT_LAYER, DetectionHead
from keras_yolo.models.layers import apply_darknet_conv, apply_darknet_dense
from keras_yolo.models.losses.grid import GridLoss
from keras_yolo.records import Split

OUTPUT_DENSE = "head_cells"
# Darknet's variance is a third of He's.
_apply_conv = partial(apply_darknet_conv, init_variance=2 / 3)
# With large random outputs, the network would first learn to zero its features.
_apply_dense = partial(apply_darknet_dense, init_scale=0.05)


@dataclass(frozen=True)
class GridHead(DetectionHead):
    """Convolutions and dense layers, with the output (batch, S, S, 5·B + C).

    Args:
        conv_count: The number of convolutions.
        strided_conv: The number, from 1, of the one that takes stride 32 to 64.
        bottleneck_units: The width of a linear layer before the dense ones, or None.
    """

    conv_count: int
    strided_conv: int
    bottleneck_units: int | None = None

    description = "the paper's grid head"
    class_layers = (OUTPUT_DENSE,)
    has_fixed_size = True
    uses_paper_recipe = True

    def build(self, features: Features, class_count: int, **options: int) -> Tensor:
        stride, x = max(features), features[max(features)]
        for number in range(1, self.conv_count + 1):
            strides = 2 if stride == 32 and number == self.strided_conv else 1
            x = _apply_conv(x, 1024, 3, strides, name=f"head_conv{number}")
        x = layers.Flatten(name="head_flatten")(x)
        if self.bottleneck_units:
            x = _apply_dense(x, self.bottleneck_units, name="head_bottleneck", leaky=False)
        x = _apply_dense(x, 4096, name="head_dense")
        x = layers.Dropout(0.5, name="head_dropout")(x)
        depth = 5 * options.get("boxes_per_cell", 2) + class_count
        return apply_output_layers(x, options.get("grid_size", 7), depth)

    def decode(self, output: Tensor, size: InputSize, class_count: int) -> tuple[Tensor, Tensor]:
        grid_size, boxes_per_cell = output.shape[1], (output.shape[-1] - class_count) // 5
        predicted, probabilities = split_grid_output(output, boxes_per_cell)
        row, column = np.divmod(np.arange(grid_size**2, dtype=np.float32), grid_size)
        centers = (predicted[..., :2] + np.stack([column, row], -1)[:, None]) / grid_size
        half_sizes = ops.square(predicted[..., 2:4]) / 2
        corners = ops.concatenate([centers - half_sizes, centers + half_sizes], -1)
        scores = predicted[..., 4:] * ops.expand_dims(probabilities, 2)
        count = grid_size**2 * boxes_per_cell
        return ops.reshape(corners, (-1, count, 4)), ops.reshape(scores, (-1, count, class_count))

    def build_loss(self, network: keras.Model, class_count: int) -> tuple[GridLoss, list]:
        boxes_per_cell = self.read_options(network, class_count)["boxes_per_cell"]
        loss = GridLoss(boxes_per_cell, validate_targets=False)
        return loss, loss.term_metrics()

    def read_options(self, network: keras.Model, class_count: int) -> dict[str, int]:
        grid_size, depth = network.output_shape[2:]
        return {"grid_size": grid_size, "boxes_per_cell": (depth - class_count) // 5}

    def count_class_groups(self, network: keras.Model) -> int:
        return network.output_shape[1] ** 2

    def initialize_weights(self, network: keras.Model, class_count: int) -> None:
        head_layers = [x for x in network.layers if x.name.startswith("head_")]
        grid_initialization.add_convolution_kernels(
            [layer for layer in head_layers if isinstance(layer, layers.Dense)],
            network.get_layer("head_flatten").input.shape[1:],
            network.output_shape[1:],
            self.read_options(network, class_count)["boxes_per_cell"],
        )
        initialize_output_bias(network, class_count)

    def adapt_backbone(self, network: keras.Model) -> None:
        rescaling.normalize_output(network)
        rescaling.shrink_kernels(network)

    def describe_limitations(self, network: keras.Model, split: Split) -> str | None:
        if not (count := split.count_cell_collisions(network.output_shape[1])):
            return None
        return (
            f"{count} of {np.sum(split.count_objects())} objects lose their grid cell to another, "
            "as a cell holds one. The pyramid head of yolo-mobile has no such limit."
        )


def apply_output_layers(x: Tensor, grid_size: int, depth: int) -> Tensor:
    """Map the flat features `x` to (batch, `grid_size`, `grid_size`, `depth`)."""
    x = _apply_dense(x, grid_size * grid_size * depth, name=OUTPUT_DENSE, leaky=False)
    return layers.Reshape((grid_size, grid_size, -1), dtype="float32", name=OUTPUT_LAYER)(x)


def initialize_output_bias(network: keras.Model, class_count: int) -> None:
    """Start each cell with equally likely classes, and centered boxes of average size."""
    grid_size, depth = network.output_shape[2:]
    boxes = [0.5, 0.5, 0.6, 0.6, 0] * ((depth - class_count) // 5)
    cell = boxes + [1 / class_count] * class_count
    network.get_layer(OUTPUT_DENSE).bias.assign(np.tile(cell, grid_size**2))


FULL = GridHead(conv_count=4, strided_conv=2)
FAST = GridHead(conv_count=3, strided_conv=1, bottleneck_units=256)
