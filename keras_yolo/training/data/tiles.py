"""Cutting labelled images into the views that tiled inference shows the network."""

import math
from dataclasses import dataclass, replace

import numpy as np

from keras_yolo import boxes, images
from keras_yolo.inference.tiling import list_views
from keras_yolo.input_size import InputSize
from keras_yolo.records import Sample, Split

_MIN_VISIBILITY = 0.25  # the fraction of a box's area that a tile must contain
_MIN_WHOLE_IMAGE_PIXELS = 6  # Smaller objects, at the input size, are left to the tiles.
_EMPTY_TILE_RATIO = 0.25  # to the tiles with objects


@dataclass(frozen=True, slots=True, eq=False)
class Tile(Sample):
    """A part of the image `source`. Its `size` and `boxes` are those of the part."""

    region: tuple[int, int, int, int] = (0, 0, 0, 0)  # in pixels of the upright image

    def load_image(self) -> np.ndarray:
        return np.asarray(images.load(self.source)[0].crop(self.region))


def cut_into_tiles(split: Split, tile_size: int, input_size: InputSize) -> Split:
    """Return each whole image of `split`, its tiles with objects, and a sample of its empty tiles.

    The views of an image are consecutive.

    Args:
        split: The labelled images.
        tile_size: The side of a tile in image pixels.
        input_size: The network's input size.
    """
    all_views = [list_views(sample.size, tile_size)[1:] for sample in split.samples]
    all_visibility = [
        _compute_visibility(sample, views) > _MIN_VISIBILITY
        for sample, views in zip(split.samples, all_views, strict=True)
    ]
    pairs = zip(split.samples, all_visibility, strict=True)
    is_kept = np.concatenate([visible[:, ~sample.ignored].any(axis=1) for sample, visible in pairs])
    # A tile with only crowds or difficult objects is no example of background.
    is_empty = np.concatenate([~visible.any(axis=1) for visible in all_visibility])
    empty_count = max(math.ceil(_EMPTY_TILE_RATIO * is_kept.sum()), len(split))
    is_kept[np.random.default_rng(0).permutation(np.flatnonzero(is_empty))[:empty_count]] = True
    masks = np.split(is_kept, np.cumsum(list(map(len, all_views)))[:-1])

    samples = []
    for sample, views, visible, mask in zip(
        split.samples, all_views, all_visibility, masks, strict=True
    ):
        samples.append(_ignore_small_objects(sample, input_size) if len(views) else sample)
        samples += [_crop_sample(sample, views[i], visible[i]) for i in np.flatnonzero(mask)]
    return replace(split, samples=samples)


def _compute_visibility(sample: Sample, views: np.ndarray) -> np.ndarray:
    """Return (views, objects): each box's area in each view, over the most that a view can hold."""
    corners = sample.boxes.clip(0, boxes.compute_pixel_scale(sample.size))
    areas = np.minimum(boxes.compute_sizes(corners), boxes.compute_sizes(views)[:, None]).prod(-1)
    return boxes.compute_intersections(views, corners) / np.maximum(areas, 1e-9)


def _ignore_small_objects(sample: Sample, input_size: InputSize) -> Sample:
    areas = boxes.compute_areas(sample.boxes) * (input_size.area / math.prod(sample.size))
    return replace(sample, difficult=sample.difficult | (areas < _MIN_WHOLE_IMAGE_PIXELS**2))


def _crop_sample(sample: Sample, view: np.ndarray, is_visible: np.ndarray) -> Tile:
    left, top, right, bottom = view.tolist()
    return Tile(
        sample.id,
        sample.source,
        (right - left, bottom - top),
        sample.boxes[is_visible] - np.array([left, top] * 2, np.float32),
        sample.labels[is_visible],
        sample.difficult[is_visible],
        sample.crowd[is_visible],
        unlabelled_classes=sample.unlabelled_classes,
        region=(left, top, right, bottom),
    )
