"""The paper's sum-squared loss."""

from typing import Any

from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.models.box_coding import split_grid_output
from keras_yolo.models.layers import register
from keras_yolo.models.losses.base import (
    Corners,
    DetectionLoss,
    compute_class_mask,
    compute_iou_and_union,
)


@register
class GridLoss(DetectionLoss):
    """Half of the paper's equation 3: Darknet minimizes that, and its learning rates assume it.

    Args:
        boxes_per_cell: The paper's B.
        lambda_coord: The weight of the center and size terms.
        lambda_noobj: The weight of the confidence of boxes without an object.
        **kwargs: `validate_targets` and the arguments of `keras.losses.Loss`.
    """

    term_names = ("centre", "size", "object", "no_object", "class")

    def __init__(
        self,
        boxes_per_cell: int = 2,
        lambda_coord: float = 5.0,
        lambda_noobj: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.boxes_per_cell = boxes_per_cell
        self.lambda_coord, self.lambda_noobj = lambda_coord, lambda_noobj

    def terms(self, target: Tensor, output: Tensor) -> dict[str, Tensor]:
        grid_size = output.shape[1]
        predicted, probabilities = split_grid_output(output, self.boxes_per_cell)
        object_mask, offsets, sizes, labels = _assign_objects_to_cells(target, grid_size)

        detached = ops.stop_gradient(predicted)
        predicted_boxes = ops.concatenate(
            [detached[..., :2] / grid_size, ops.square(detached[..., 2:4])], -1
        )
        target_boxes = ops.concatenate([offsets / grid_size, sizes], -1)
        iou, _ = compute_iou_and_union(
            _convert_to_corners(predicted_boxes), _convert_to_corners(target_boxes)
        )
        # When no box overlaps the object, Darknet takes the nearest.
        negative_distance = -ops.sum(ops.square(predicted_boxes - target_boxes), -1)
        best = ops.argmax(
            ops.where(ops.max(iou, -1, keepdims=True) > 0, iou, negative_distance), -1
        )
        responsible = ops.one_hot(best, self.boxes_per_cell, dtype="float32") * object_mask

        def sum_squares(difference: Tensor) -> Tensor:
            return ops.sum(ops.square(difference), -1)

        confidence = predicted[..., 4]
        one_hot = ops.one_hot(labels, probabilities.shape[-1], dtype="float32")
        class_mask = compute_class_mask(target, probabilities.shape[-1])[:, None]
        terms = (
            self.lambda_coord * responsible * sum_squares(predicted[..., :2] - offsets),
            self.lambda_coord * responsible * sum_squares(predicted[..., 2:4] - ops.sqrt(sizes)),
            responsible * ops.square(confidence - iou),
            self.lambda_noobj * (1 - responsible) * ops.square(confidence),
            object_mask * class_mask * ops.square(probabilities - one_hot),
        )
        return {
            n: ops.sum(term, (1, 2)) / 2 for n, term in zip(self.term_names, terms, strict=True)
        }

    def get_config(self) -> dict[str, Any]:
        names = ("boxes_per_cell", "lambda_coord", "lambda_noobj")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _assign_objects_to_cells(
    target: Tensor, grid_size: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Select the first object whose center lies in each cell.

    Returns whether there is one (batch, S², 1), its center within the cell and its size, both
    (batch, S², 1, 2), and its class (batch, S²).
    """
    centers = (target[..., :2] + target[..., 2:4]) * (grid_size / 2)
    cell_positions = ops.clip(ops.floor(centers), 0, grid_size - 1)
    cells = ops.where(
        target[..., 4] >= 0, cell_positions[..., 1] * grid_size + cell_positions[..., 0], -1
    )
    cell_mask = ops.cast(
        ops.equal(cells[:, None], ops.arange(grid_size * grid_size, dtype="float32")[:, None]),
        "float32",
    )
    first_mask = cell_mask * ops.cast(ops.equal(ops.cumsum(cell_mask, -1), 1), "float32")
    sizes = ops.relu(target[..., 2:4] - target[..., :2])
    rows = ops.concatenate([centers - cell_positions, sizes, target[..., 4:]], -1)
    # A sum rather than a matrix product, which GPUs may round to fewer bits.
    selected = ops.sum(first_mask[..., None] * rows[:, None], 2, keepdims=True)
    object_mask = ops.max(cell_mask, -1, keepdims=True)
    return (
        object_mask,
        selected[..., :2],
        selected[..., 2:4],
        ops.cast(selected[:, :, 0, 4], "int32"),
    )


def _convert_to_corners(boxes: Tensor) -> Corners:
    centers, sizes = ops.split(ops.transpose(boxes, (3, 0, 1, 2)), 2)
    return centers - sizes / 2, centers + sizes / 2
