"""The initial values of the grid head's dense layers, which the paper leaves open."""

import math
from collections.abc import Sequence
from itertools import islice, product

import keras
import numpy as np

# The latent values of the confidence, the center, the size and the class probabilities.
_LATENT_COUNTS = (49, 64, 48, 95)
# Root mean squares, relative to that of the features. Each sets how fast the next layer learns.
_LATENT_RMS, _HIDDEN_RMS, _OUTPUT_RMS = 1.5, 0.2, 0.1


def add_convolution_kernels(
    dense_layers: Sequence[keras.layers.Dense],
    feature_shape: tuple[int, int, int],
    output_shape: tuple[int, int, int],
    boxes_per_cell: int,
) -> None:
    """Add the kernels of a shared 1×1 convolution to the small random kernels of `dense_layers`.

    With independent random weights, each cell must learn detection from its own objects alone. Here
    every cell starts by reading the same random projections of the features at its position, so the
    gradients of all cells train the same convolution filters. Training then unties the cells.

    The map has rank 256, the width of Fast YOLO's bottleneck. Each of these latent values is one
    spatial frequency of one output, such as the confidence or a class probability.

    Args:
        dense_layers: The bottleneck if there is one, the leaky layer and the output layer.
        feature_shape: The height, width and channels of the map that the first layer flattens.
        output_shape: (S, S, 5·B + C).
        boxes_per_cell: B.
    """
    *bottleneck, hidden, output = dense_layers
    encoder, decoder = _factorize_convolution(feature_shape, output_shape, boxes_per_cell)
    # leaky(x) - leaky(-x) is linear, and orthogonal rows spread each value against dropout.
    rows = _sample_orthonormal_rows(sum(_LATENT_COUNTS), hidden.units // 2)[: len(encoder)]
    expansion = np.concatenate([rows, -rows], axis=1)
    scale = _HIDDEN_RMS * (rows.shape[1] / sum(_LATENT_COUNTS)) ** 0.5
    if bottleneck:
        padding = (0, bottleneck[0].units - len(encoder))
        bottleneck[0].kernel.assign_add(np.pad(encoder.T * _LATENT_RMS, ((0, 0), padding)))
        hidden.kernel.assign_add(np.pad(expansion * (scale / _LATENT_RMS), (padding, (0, 0))))
    else:
        hidden.kernel.assign_add(encoder.T @ (expansion * scale))
    output.kernel.assign_add(expansion.T @ decoder * (_OUTPUT_RMS / scale))


def _factorize_convolution(
    feature_shape: tuple[int, int, int], output_shape: tuple[int, int, int], boxes_per_cell: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each latent value: its weights on the features, and on the outputs."""
    (feature_size, _, channel_count), (grid_size, _, depth) = feature_shape, output_shape
    # The boxes of a cell start alike, so each of these masks selects one value of every box.
    box_depth = 5 * boxes_per_cell
    identity = np.eye(min(depth, box_depth + _LATENT_COUNTS[-1]), depth, dtype=np.float32)
    box_masks = identity[:box_depth].reshape(boxes_per_cell, 5, depth).sum(0)
    groups = (box_masks[4:], box_masks[:2], box_masks[2:4], identity[box_depth:])
    frequencies = sorted(
        product(range(min(feature_size, grid_size)), repeat=2), key=lambda pair: math.hypot(*pair)
    )
    encoder, decoder = [], []
    for masks, count in zip(groups, _LATENT_COUNTS, strict=True):
        projections = _sample_orthonormal_rows(min(len(masks), count), channel_count)
        pairs = product(frequencies, zip(projections, masks, strict=False))
        for frequency, (projection, mask) in islice(pairs, count):
            encoder.append(np.kron(_compute_cosine_basis(feature_size, frequency), projection))
            decoder.append(np.kron(_compute_cosine_basis(grid_size, frequency), mask))
    return np.stack(encoder), np.stack(decoder) * (grid_size / feature_size)


def _compute_cosine_basis(size: int, frequency: tuple[int, ...]) -> np.ndarray:
    """Return one flattened basis image of the orthonormal `size`×`size` DCT-II."""
    vertical, horizontal = np.cos(np.outer(frequency, np.arange(size) + 0.5) * np.pi / size)
    basis = np.kron(vertical, horizontal).astype(np.float32)
    return basis / np.linalg.norm(basis)


def _sample_orthonormal_rows(row_count: int, column_count: int) -> np.ndarray:
    return np.asarray(keras.initializers.Orthogonal()((row_count, column_count), "float32"))
