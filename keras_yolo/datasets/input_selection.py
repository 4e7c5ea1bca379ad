"""Choosing the tile size and the input shape from the object sizes and aspect ratios."""

import math

import numpy as np

from keras_yolo.datasets.diagnostics import MIN_TRAINING_OBJECTS
from keras_yolo.input_size import MAX_LENGTH, MIN_LENGTH, MULTIPLE, InputSize
from keras_yolo.records import Split

# These two apply to the lower quartile of the objects' sizes, in pixels of the network's input.
MIN_UNTILED_OBJECT_PIXELS = 12
_TILED_OBJECT_PIXELS = 24
_MIN_TILE_MAGNIFICATION = 1.5  # Tiling costs at least five runs of the network per image.
_MIN_ELONGATION = 1.6
_ASPECT_RATIO_TOLERANCE = 0.1
_MIN_SHARED_SHAPE_FRACTION = 0.9
_AREA_TOLERANCE = 0.06


def choose_tile_size(split: Split, input_size: InputSize) -> int | None:
    """Return the side of a tile if the objects of `split` are too small at `input_size`."""
    if not split.count_objects().any():
        return None
    targets = [sample.build_targets() for sample in split.samples]
    image_sides = np.sqrt([math.prod(sample.size) for sample in split.samples])
    rows, object_image_sides = np.concatenate(targets), image_sides.repeat(list(map(len, targets)))
    fractions = np.sqrt((rows[:, 2:4] - rows[:, :2]).prod(axis=1))
    labels = rows[:, 4].astype(int)
    # Each class counts equally, as in mAP, unless it has too few objects to be learned.
    weights = 1 / np.maximum(np.bincount(labels), MIN_TRAINING_OBJECTS)[labels]
    fraction, source_pixels = (
        np.quantile(sizes, 0.25, weights=weights, method="inverted_cdf")
        for sizes in (fractions, fractions * object_image_sides)
    )
    input_side = math.sqrt(input_size.area)
    if fraction * input_side >= MIN_UNTILED_OBJECT_PIXELS:
        return None
    # A tile that is smaller than the input would only be enlarged.
    tile_side = input_side * max(source_pixels / _TILED_OBJECT_PIXELS, 1)
    tile_size = round(tile_side / MULTIPLE) * MULTIPLE
    magnification = np.median(object_image_sides[fractions <= fraction]) / tile_size
    return tile_size if magnification >= _MIN_TILE_MAGNIFICATION else None


def choose_input_shape(split: Split, input_size: InputSize) -> InputSize:
    """Return a size with the area of `input_size` and the aspect ratio of the images of `split`.

    It is `input_size` itself unless the images share one ratio that is far from a square's.
    """
    log_ratios = np.log([sample.size[0] / sample.size[1] for sample in split.samples])
    log_ratio = np.median(log_ratios)
    shared_fraction = np.mean(np.abs(log_ratios - log_ratio) < _ASPECT_RATIO_TOLERANCE)
    is_elongated = abs(log_ratio) >= math.log(_MIN_ELONGATION) - 1e-9
    if not is_elongated or shared_fraction < _MIN_SHARED_SHAPE_FRACTION:
        return input_size
    if abs(math.log(input_size.width / input_size.height) - log_ratio) < _ASPECT_RATIO_TOLERANCE:
        return input_size
    lengths = range(MIN_LENGTH, MAX_LENGTH + 1, MULTIPLE)
    candidates = (
        InputSize(height, width)
        for height in lengths
        for width in lengths
        if abs(height * width / input_size.area - 1) <= _AREA_TOLERANCE
    )
    return min(candidates, key=lambda size: abs(math.log(size.width / size.height) - log_ratio))
