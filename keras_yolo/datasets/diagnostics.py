"""Properties of a valid dataset that limit the accuracy of a model trained on it."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from keras_yolo import boxes
from keras_yolo.datasets.problems import Problems
from keras_yolo.errors import format_argument
from keras_yolo.input_size import InputSize
from keras_yolo.records import Split

MIN_OBJECT_PIXELS = 8  # the finest stride of the pyramid head
MIN_TRAINING_OBJECTS = 10
_MAX_SMALL_FRACTION = 0.05
_MAX_INPUT_SIZE = 4096


def compute_box_sizes(split: Split, tile_size: int | None = None) -> np.ndarray:
    """Return (n, 3): width, height and class index of each object in `split`.

    The lengths are fractions of the image, or with `tile_size` of a tile.
    """
    rows = [np.empty((0, 3))]
    for sample in split.samples:
        targets = sample.build_targets()
        scale = np.maximum(np.divide(sample.size, tile_size), 1) if tile_size else 1
        rows.append(np.column_stack([boxes.compute_sizes(targets[:, :4]) * scale, targets[:, 4]]))
    return np.concatenate(rows)


def report_small_objects(
    problems: Problems, box_sizes: np.ndarray, class_names: Sequence[str], input_size: InputSize
) -> None:
    """Report the classes of which over 5% of the objects are too small at `input_size`.

    Args:
        problems: Receives a message for each such class.
        box_sizes: The result of `compute_box_sizes`.
        class_names: The names of its class indices.
        input_size: The network's input size.
    """
    short_sides = (box_sizes[:, :2] * [input_size.width, input_size.height]).min(axis=1)
    labels = box_sizes[:, 2].astype(int)
    is_small = short_sides < MIN_OBJECT_PIXELS - 1e-3
    totals = np.bincount(labels, minlength=len(class_names))
    small_counts = np.bincount(labels[is_small], minlength=len(class_names))
    for index in np.argsort(-small_counts / np.maximum(totals, 1), kind="stable"):
        if small_counts[index] <= _MAX_SMALL_FRACTION * totals[index]:
            break
        min_size = np.quantile(short_sides[labels == index], _MAX_SMALL_FRACTION, method="higher")
        scale = (MIN_OBJECT_PIXELS - 1e-3) / min_size
        required_size = InputSize(*(32 * math.ceil(x * scale / 32) for x in input_size))
        advice = f"Train with {format_argument('size', required_size.to_option())}"
        if max(required_size) > _MAX_INPUT_SIZE:
            advice = f"Train with {format_argument('tile', min(input_size) // 2)}"
        problems.add(
            "classes with small objects",
            f"{class_names[index]}: {small_counts[index]} of {totals[index]} objects are under "
            f"{MIN_OBJECT_PIXELS} pixels wide or high at input size {input_size.to_option()}. "
            f"{advice}.",
        )


def report_rare_classes(problems: Problems, train: Split, val: Split) -> None:
    """Report to `problems` the classes that are rare in `train` or absent from `val`.

    Both splits must have the same `class_names`.
    """
    train_counts, val_counts = train.count_objects(), val.count_objects()
    for index in np.argsort(train_counts, kind="stable"):
        name, count = train.class_names[index], train_counts[index]
        if count < MIN_TRAINING_OBJECTS:
            problems.add(
                f"classes with under {MIN_TRAINING_OBJECTS} training objects",
                f"{name}: has {count}. Label more, or check its spelling.",
            )
        if count and not val_counts[index]:
            problems.add(
                "classes absent from validation",
                f"{name}: is left out of the validation mAP. Add validation images that show it.",
            )


def report_shared_images(problems: Problems, splits: Sequence[Split]) -> None:
    """Report to `problems` each image whose bytes are in more than one of `splits`."""
    sources_by_digest: dict[int | None, dict[str, object]] = defaultdict(dict)
    for split in splits:
        for sample in split.samples:
            sources_by_digest[sample.digest][split.name] = sample.source
    for sources in sources_by_digest.values():
        if len(sources) > 1:
            locations = " and ".join(f"{source} ({name})" for name, source in sources.items())
            problems.add("in two splits", f"{locations} are the same image. Keep it in one.")
