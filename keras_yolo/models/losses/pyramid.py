"""The pyramid head's loss.

An object's candidates are the cells around its center on the levels that suit its size, so every
object has some. Candidates that already predict it well get the largest weights (task alignment:
Feng et al., 2021), and their class target is their IoU.
"""

import math
from typing import Any

import numpy as np
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.input_size import InputSize, SizeLike, convert_size
from keras_yolo.models.box_coding import (
    BASE_BOX_CELLS,
    compute_level_shapes,
    decode_corners,
    resolve_input_size,
)
from keras_yolo.models.layers import register
from keras_yolo.models.losses.base import (
    DetectionLoss,
    compute_area,
    compute_class_mask,
    compute_iou_and_union,
)

# The candidates: 5 x 5 cells around the center, on each of the two levels nearest in size.
_STEPS = np.mgrid[:2, -2:3, -2:3].reshape(3, -1).astype(np.float32)
_LEVEL_STEPS, _POSITION_STEPS = _STEPS[0], _STEPS[1:, None, None]
_IS_CENTRAL = (_STEPS[1:] == 0).all(axis=0).astype(np.float32)
_LEVEL_TOLERANCE = 0.8  # octaves between an object's size and a level's usual size
_GIOU_WEIGHT = 4.0
_SHAPE_WEIGHT = 0.4


@register
class PyramidLoss(DetectionLoss):
    """Generalized IoU for the boxes, and binary cross-entropy for the classes.

    Args:
        size: The network's input size, as (height, width) or "WxH". A square one may be omitted.
        **kwargs: `validate_targets` and the arguments of `keras.losses.Loss`.
    """

    term_names = ("box", "class")

    def __init__(self, size: SizeLike | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = None if size is None else convert_size(size)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size and self.size.to_option()}

    def terms(self, target: Tensor, output: Tensor) -> dict[str, Tensor]:
        batch, (cell_count, depth) = ops.shape(output)[0], output.shape[1:]
        columns = ops.transpose(target, (2, 0, 1))[..., None]
        top_left, bottom_right, labels = columns[:2], columns[2:4], ops.cast(columns[4], "int32")
        cells, centers, cell_sizes, candidate_mask = select_candidate_cells(
            top_left, bottom_right, resolve_input_size(output, self.size)
        )
        candidate_mask = candidate_mask * ops.cast(labels >= 0, "float32")
        rows = ops.arange(batch, dtype="int32")[:, None, None] * cell_count + cells
        indices = ops.stack(
            [rows * depth + column for column in (0, 1, 2, 3, 4 + ops.maximum(labels, 0))]
        )
        offsets, log_sizes, logits = ops.split(
            ops.take(ops.reshape(output, (-1,)), indices, 0), (2, 4)
        )
        logits = ops.squeeze(logits, 0)

        predicted = decode_corners(offsets, log_sizes, centers, cell_sizes)
        iou, union = compute_iou_and_union(predicted, (top_left, bottom_right))
        detached_iou = ops.stop_gradient(iou)
        # Resolve cells matched to several targets: center cell first, then highest IoU.
        priority = candidate_mask * (detached_iou + 1 + _IS_CENTRAL)
        max_priority = ops.segment_max(
            ops.reshape(priority, (-1,)), ops.reshape(rows, (-1,)), batch * cell_count
        )
        positive_mask = candidate_mask * ops.cast(
            priority >= ops.take(max_priority, rows, 0), "float32"
        )
        score = ops.sigmoid(ops.stop_gradient(logits))
        alignment = (
            positive_mask * ops.sqrt(score + 1e-6) * ops.square(ops.square(detached_iou + 1e-3))
        )
        weights = alignment / ops.maximum(ops.max(alignment, -1, keepdims=True), 1e-30)
        target_scores = weights * ops.max(positive_mask * detached_iou, -1, keepdims=True)

        enclosing_area = compute_area(
            ops.minimum(predicted[0], top_left), ops.maximum(predicted[1], bottom_right)
        )
        giou = iou - 1 + union / ops.maximum(enclosing_area, 1e-12)
        # IoU alone barely moves a box that is many times too large.
        target_log_sizes = ops.log(
            ops.maximum(bottom_right - top_left, 1e-4) / (cell_sizes * BASE_BOX_CELLS)
        )
        log_size_loss = ops.sum(ops.abs(log_sizes - target_log_sizes), 0)
        box_errors = _GIOU_WEIGHT * (1 - giou) + _SHAPE_WEIGHT * log_size_loss
        # Cross-entropy is softplus(x) - target * x, so the targets need no dense tensor.
        background_loss = ops.sum(ops.softplus(output), 1)[:, 4:]
        background_loss = ops.sum(background_loss * compute_class_mask(target, depth - 4), 1)
        return {
            "box": ops.sum(weights * box_errors, (1, 2)),
            "class": background_loss - ops.sum(target_scores * logits, (1, 2)),
        }


def select_candidate_cells(
    top_left: Tensor, bottom_right: Tensor, size: InputSize
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Select the cells near each object.

    Args:
        top_left: The objects' corners, as (2, batch, M, 1).
        bottom_right: Likewise.
        size: The network's input size.

    Returns:
        Their indices, centers and sizes, and 1 for those that the object may use. Each is (batch,
        M, candidates); the centers and sizes have x and y before that.
    """
    row_counts, column_counts = compute_level_shapes(size).T.astype(np.float32)
    cell_counts = row_counts * column_counts
    level_starts = np.cumsum(cell_counts) - cell_counts
    relative_size = ops.sqrt(compute_area(top_left, bottom_right)) * (
        math.sqrt(cell_counts[0]) / BASE_BOX_CELLS
    )
    ideal_level = ops.log2(ops.clip(relative_size, 1, 4))
    levels = ops.minimum(ops.floor(ideal_level), 1) + _LEVEL_STEPS
    level_indices = ops.cast(levels, "int32")
    grid_sizes = ops.stack([ops.take(x, level_indices, 0) for x in (column_counts, row_counts)])
    positions = (
        ops.clip(ops.floor((top_left + bottom_right) / 2 * grid_sizes), 0, grid_sizes - 1)
        + _POSITION_STEPS
    )

    centers = (positions + 0.5) / grid_sizes
    # A box thinner than a cell still owns the row or column that its center lies in.
    inside = ops.logical_or(
        ops.logical_and(centers > top_left, centers < bottom_right), _POSITION_STEPS == 0
    )
    candidate_mask = ops.logical_and(
        ops.all(inside, 0), ops.abs(levels - ideal_level) < _LEVEL_TOLERANCE
    )
    column, row = ops.unstack(ops.clip(positions, 0, grid_sizes - 1))
    cells = ops.take(level_starts, level_indices, 0) + row * grid_sizes[0] + column
    return ops.cast(cells, "int32"), centers, 1 / grid_sizes, ops.cast(candidate_mask, "float32")
