"""Geometric augmentation: crop, flip and mosaic, sampled for a whole batch at once.

An example is a canvas of four tiles that meet at a center point, and each tile shows a window of
one image. An example without a mosaic has its center at the bottom right, so one tile fills it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from keras_yolo import boxes
from keras_yolo.input_size import InputSize

# Whether each tile lies after the center, in x and y.
_IS_AFTER_CENTER = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)


class Layout(NamedTuple):
    """The geometry of a batch. A source position is `origins + scales * canvas position`.

    Positions are x and y as fractions. A negative scale is a flip.
    """

    image_indices: np.ndarray  # (batch, 4)
    centers: np.ndarray  # (batch, 2), on pixel boundaries
    origins: np.ndarray  # (batch, 4, 2)
    scales: np.ndarray  # (batch, 4, 2)

    def select(self, rows: slice) -> Layout:
        """Return the layout of the `rows` of the batch."""
        return Layout(*(array[rows] for array in self))


@dataclass(frozen=True)
class Augmentation:
    """Geometric augmentation settings. The defaults are the paper's.

    Args:
        jitter: How far each edge of a crop may move, as a fraction of the image.
        flip: Whether half of the images are mirrored.
        mosaic: The probability that an example is a mosaic of four images.
        min_visibility: The fraction of a box's area that a crop must keep for it to be a target.
    """

    jitter: float = 0.2
    flip: bool = True
    mosaic: float = 0.0
    min_visibility: float = 0.0

    def sample_layout(
        self, image_indices: np.ndarray, is_mosaic: np.ndarray, size: InputSize, seed: list[int]
    ) -> Layout:
        """Sample the crops, flips and mosaics of a batch.

        Args:
            image_indices: (batch, 4). Only a mosaic shows more than the first.
            is_mosaic: (batch,) booleans.
            size: The size of each canvas.
            seed: The seed of NumPy's generator.
        """
        random, count = np.random.default_rng(seed), len(image_indices)
        lengths = np.array([size.width, size.height])
        centers = np.floor(random.uniform(0.3, 0.7, (count, 2)) * lengths) / lengths
        centers = np.where(is_mosaic[:, None], centers, 1.0)
        tile_starts, tile_ends = _compute_tile_corners(centers)
        tile_spans = np.maximum(tile_ends - tile_starts, 1 / lengths)

        log_zooms = random.uniform(-1.1, 0.4, (count, 4, 1))
        spans = tile_spans / 2 ** (log_zooms + random.uniform(-0.2, 0.2, (count, 4, 2)))
        mosaic_starts = (1 - spans) * random.random((count, 4, 2))
        shifts = random.uniform(-self.jitter, self.jitter, (2, count, 4, 2))
        starts = np.where(is_mosaic[:, None, None], mosaic_starts, shifts[0])
        ends = np.where(is_mosaic[:, None, None], mosaic_starts + spans, 1 + shifts[1])

        is_flipped = (random.random((count, 4, 1)) < 0.5) & np.array([self.flip, False])
        starts, ends = np.where(is_flipped, ends, starts), np.where(is_flipped, starts, ends)
        scales = (ends - starts) / tile_spans
        return Layout(image_indices, centers, starts - scales * tile_starts, scales)

    def transform_targets(
        self, layout: Layout, targets: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move the targets of the source images onto the canvases.

        Args:
            layout: The geometry of the batch.
            targets: (n, 5) box fractions and class indices of all images.
            offsets: Image `i` owns `targets[offsets[i] : offsets[i + 1]]`.

        Returns:
            The visible targets as (k, 5), and the index of each one's example, ascending.
        """
        tile_starts, tile_ends = (x.reshape(-1, 2) for x in _compute_tile_corners(layout.centers))
        image_indices = layout.image_indices.ravel()
        counts = offsets[image_indices + 1] - offsets[image_indices]
        counts *= (tile_ends > tile_starts).all(axis=1)
        tiles = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(tiles)) - (np.cumsum(counts) - counts)[tiles]
        rows = targets[offsets[image_indices][tiles] + ranks]

        origins, scales = (x.reshape(-1, 1, 2)[tiles] for x in (layout.origins, layout.scales))
        moved = boxes.sort_corners((rows[:, :4].reshape(-1, 2, 2) - origins) / scales)
        clipped = moved.clip(np.tile(tile_starts[tiles], 2), np.tile(tile_ends[tiles], 2))
        is_visible = boxes.compute_areas(clipped) > self.min_visibility * boxes.compute_areas(moved)
        visible = np.column_stack([clipped, rows[:, 4]])[is_visible]
        return visible.astype(np.float32), tiles[is_visible] // 4


def render_layout(
    layout: Layout, load_image: Callable[[int], np.ndarray], size: InputSize
) -> np.ndarray:
    """Render `layout` as (batch, height, width, 3) uint8 canvases of `size`.

    `load_image` returns a source image by its index. The area outside the images is black.
    """
    canvases = np.empty((len(layout.centers), *size, 3), np.uint8)
    lengths = np.array([size.width, size.height])
    starts, ends = (np.rint(x * lengths).astype(int) for x in _compute_tile_corners(layout.centers))
    for example, tile in np.argwhere((ends > starts).all(axis=-1)):
        (left, top), (right, bottom) = starts[example, tile], ends[example, tile]
        image = load_image(layout.image_indices[example, tile])
        origin, step = layout.origins[example, tile], layout.scales[example, tile] / lengths
        # Bilinear interpolation reads two pixels a side, so it would alias at a larger step.
        while (np.abs(step) * image.shape[1::-1]).min() > 2:
            image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
        # OpenCV's coordinates are those of pixel centers.
        shift = (origin + step * (starts[example, tile] + 0.5)) * image.shape[1::-1] - 0.5
        canvases[example, top:bottom, left:right] = cv2.warpAffine(
            image,
            np.column_stack([np.diag(step * image.shape[1::-1]), shift]),
            (right - left, bottom - top),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
    return canvases


def _compute_tile_corners(centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the top left and bottom right corners of the tiles, each (batch, 4, 2)."""
    centers = centers[:, None]
    return np.where(_IS_AFTER_CENTER, centers, 0.0), np.where(_IS_AFTER_CENTER, 1.0, centers)
