"""Box geometry in NumPy. A box is left, top, right, bottom."""

import numpy as np
from numpy.typing import ArrayLike


def as_boxes(values: ArrayLike) -> np.ndarray:
    """Convert `values` to a float32 (N, 4) array."""
    return np.asarray(values, np.float32).reshape(-1, 4)


def compute_pixel_scale(size: tuple[float, float]) -> np.ndarray:
    """Return the factors from box fractions to pixels, for an image `size` of (width, height)."""
    return np.array([*size, *size], np.float32)


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the width and height of each of `boxes`."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the area of each of `boxes`, or 0 where its corners are swapped."""
    return np.maximum(compute_sizes(boxes), 0).prod(axis=-1)


def convert_to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Convert `boxes` to COCO's format: left, top, width, height."""
    return np.concatenate([boxes[:, :2], compute_sizes(boxes.astype(np.float64))], axis=1)


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of the boxes `first` (N, 4) and `second` (M, 4)."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    return np.maximum(bottom_right - top_left, 0).prod(axis=-1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) IoU of the boxes `first` (N, 4) and `second` (M, 4)."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    intersections = compute_intersections(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second) - intersections
    return intersections / np.maximum(unions, 1e-12)


def sort_corners(boxes: np.ndarray) -> np.ndarray:
    """Return `boxes` with left <= right and top <= bottom."""
    corners = boxes.reshape(-1, 2, 2)
    return np.sort(corners, axis=1).reshape(-1, 4)


def flip_horizontally(fractions: np.ndarray) -> np.ndarray:
    """Flip (N, 4) boxes, given as `fractions` of the image, from left to right."""
    left, top, right, bottom = fractions.T
    return np.stack([1 - right, top, 1 - left, bottom], axis=-1)


def apply_orientation(fractions: np.ndarray, orientation: int) -> np.ndarray:
    """Map boxes in `fractions` of the stored image to the upright one, by EXIF `orientation`."""
    if orientation >= 5:
        fractions = fractions[:, [1, 0, 3, 2]]
    if orientation in (2, 3, 6, 7):
        fractions = flip_horizontally(fractions)
    if orientation in (3, 4, 7, 8):
        fractions = flip_horizontally(fractions[:, [1, 0, 3, 2]])[:, [1, 0, 3, 2]]
    return fractions
