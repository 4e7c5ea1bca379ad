"""The paper's error analysis (section 4.2, after Hoiem et al., 2012), and a confusion matrix."""

from collections.abc import Sequence

import numpy as np

from keras_yolo import boxes
from keras_yolo.class_names import map_class_indices
from keras_yolo.evaluation.matching import IOU, Matches, is_unlabelled
from keras_yolo.records import Detections, Split

CATEGORIES = ("correct", "localisation", "similar", "other", "background")
VOC_SIMILAR = (
    ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
    ("bird", "cat", "cow", "dog", "horse", "person", "sheep"),
    ("chair", "diningtable", "sofa"),
    ("aeroplane", "bird"),
)
_MIN_IOU = 0.1

type Groups = Sequence[Sequence[str]]


def categorize_errors(
    split: Split,
    all_detections: Sequence[Detections],
    matches: Matches,
    indices: np.ndarray,
    groups: Groups,
) -> np.ndarray:
    """Return the index in `CATEGORIES` of some detections.

    Args:
        split: The labelled images.
        all_detections: The detections of each image.
        matches: Their matches.
        indices: The rows of `matches` to categorize.
        groups: Groups of class names that count as similar.
    """
    membership = np.array(
        [map_class_indices(split.class_names, group) >= 0 for group in groups], bool
    )
    membership = membership.reshape(len(groups), len(split.class_names))
    categories = np.zeros(len(indices), int)
    for index in np.flatnonzero(~(matches.correct | matches.ignored)[indices]):
        image, row, class_index = (
            x[indices[index]] for x in (matches.images, matches.rows, matches.classes)
        )
        sample = split.samples[image]
        overlapping_classes = sample.labels[
            boxes.compute_iou(all_detections[image].boxes[[row]], sample.boxes)[0] >= _MIN_IOU
        ]
        conditions = (
            class_index in overlapping_classes,
            membership[membership[:, class_index]][:, overlapping_classes].any(),
            len(overlapping_classes) > 0,
            True,
        )
        categories[index] = 1 + conditions.index(True)
    return categories


def compute_error_fractions(
    split: Split, all_detections: Sequence[Detections], matches: Matches, groups: Groups
) -> dict[str, float]:
    """Of each class's N best detections, for N objects, the mean fraction in each category.

    The arguments `split`, `all_detections`, `matches` and `groups` are as in `categorize_errors`.
    """
    masks = [~is_unlabelled(*pair) for pair in zip(split.samples, all_detections, strict=True)]
    offsets = np.cumsum([0, *map(len, masks)])
    is_labelled = np.concatenate(masks)[offsets[matches.images] + matches.rows]
    fractions = []
    for class_index, objects in enumerate(split.count_objects()):
        if len(best := np.flatnonzero((matches.classes == class_index) & is_labelled)[:objects]):
            categories = categorize_errors(split, all_detections, matches, best, groups)
            fractions.append(np.bincount(categories, minlength=len(CATEGORIES)) / len(best))
    return (
        dict(zip(CATEGORIES, np.mean(fractions, axis=0).tolist(), strict=True)) if fractions else {}
    )


def compute_confusion_matrix(
    split: Split, all_detections: Sequence[Detections], threshold: float
) -> np.ndarray:
    """Count `all_detections` above the score `threshold` against the labels of `split`.

    Rows are the labelled classes and columns the detected ones. The last is the background.
    """
    background = len(split.class_names)
    matrix = np.zeros((background + 1, background + 1), int)
    for sample, detections in zip(split.samples, all_detections, strict=True):
        is_above_threshold = detections.scores > np.float64(threshold)
        detections = detections.select(is_above_threshold & ~is_unlabelled(sample, detections))
        is_unmatched = np.ones(len(sample.labels), bool)
        ious = boxes.compute_iou(detections.boxes, sample.boxes)
        for detected, iou in zip(detections.classes, ious, strict=True):
            priority = (iou >= IOU) * is_unmatched * (iou + (sample.labels == detected))
            if not priority.any():
                matrix[background, detected] += 1
            elif not sample.ignored[best := priority.argmax()]:
                matrix[sample.labels[best], detected] += 1
                is_unmatched[best] = False
        np.add.at(matrix[:, background], sample.labels[is_unmatched & ~sample.ignored], 1)
    return matrix
