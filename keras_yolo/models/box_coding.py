"""How the heads encode boxes. Decoding and the losses both use these definitions."""

import math
from weakref import WeakValueDictionary

import numpy as np
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.errors import UserError
from keras_yolo.input_size import InputSize

PYRAMID_STRIDES = (8, 16, 32)
BASE_BOX_CELLS = 5  # the width and height, in cells, that a log size of 0 encodes
_MAX_LOG_SIZE = 6.0
# A shape cannot tell these apart: 512x288 has as many cells as 384x384. The keys are `id`s.
_non_square_outputs: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def split_grid_output(output: Tensor, boxes_per_cell: int) -> tuple[Tensor, Tensor]:
    """Split a grid `output` into (batch, S², B, 5) boxes and (batch, S², C) probabilities.

    B is `boxes_per_cell`.
    """
    cell_count, depth = output.shape[1] ** 2, output.shape[-1]
    cells = ops.reshape(output, (-1, cell_count, depth))
    boxes = ops.reshape(cells[..., : 5 * boxes_per_cell], (-1, cell_count, boxes_per_cell, 5))
    return boxes, cells[..., 5 * boxes_per_cell :]


def compute_level_shapes(size: InputSize) -> np.ndarray:
    """Return (3, 2): the rows and columns of each pyramid level, for the input `size`."""
    return np.array(size) // np.array(PYRAMID_STRIDES)[:, None]


def mark_non_square(output: Tensor) -> None:
    """Record that the pyramid `output` is of a non-square input, for `resolve_input_size`."""
    _non_square_outputs[id(output)] = output


def resolve_input_size(output: Tensor, size: InputSize | None) -> InputSize:
    """Return `size`, or if it is None the square size of the pyramid `output`.

    Raises:
        UserError: If `output` is not of such an input.
    """
    cell_count = output.shape[1]
    if size is None:
        length = math.isqrt(cell_count // 21) * PYRAMID_STRIDES[-1]
        size = InputSize(length, length)
    is_square_for_non_square = size.is_square and id(output) in _non_square_outputs
    if is_square_for_non_square or compute_level_shapes(size).prod(1).sum() != cell_count:
        raise UserError(
            f"The network's input size is not {size}. Give the loss the network's, as in "
            "PyramidLoss(size=(height, width))."
        )
    return size


def compute_cell_geometry(size: InputSize) -> np.ndarray:
    """Return (cells, 4): each pyramid cell's center x and y, width and height, as fractions.

    The cells are those of an input of `size`.
    """
    levels = []
    for row_count, column_count in compute_level_shapes(size):
        row, column = np.divmod(np.arange(row_count * column_count), column_count)
        cells = np.stack(np.broadcast_arrays(column + 0.5, row + 0.5, 1, 1), -1)
        levels.append(cells / ([column_count, row_count] * 2))
    return np.concatenate(levels).astype(np.float32)


def decode_corners(
    offsets: Tensor, log_sizes: Tensor, cell_centers: Tensor, cell_sizes: Tensor
) -> tuple[Tensor, Tensor]:
    """Decode the boxes of pyramid cells. Every argument has x and y on the same axis.

    Args:
        offsets: The predicted centers, in cells from the cell's center.
        log_sizes: The predicted sizes, as logarithms of multiples of `BASE_BOX_CELLS`.
        cell_centers: The cells' centers, as fractions of the image.
        cell_sizes: The cells' widths and heights, as fractions of the image.

    Returns:
        The top left and bottom right corners, as fractions of the image.
    """
    centers = offsets * cell_sizes + cell_centers
    base_half_sizes = cell_sizes * (BASE_BOX_CELLS / 2)
    half_sizes = ops.exp(ops.minimum(log_sizes, _MAX_LOG_SIZE)) * base_half_sizes
    return centers - half_sizes, centers + half_sizes
