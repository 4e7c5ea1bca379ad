"""Matching detections to objects, by the rules of the VOC development kit or by COCO's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_yolo import boxes
from keras_yolo.records import Detections, Sample, Split

IOU = 0.5
COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_MAX_DETECTIONS = 100
_ALL_THRESHOLDS_MASK = 2 ** len(COCO_IOU_THRESHOLDS) - 1


@dataclass(frozen=True)
class Matches:
    """Every detection of a split, by descending score, as parallel arrays."""

    images: np.ndarray  # the index of its image in the split
    rows: np.ndarray  # its index among that image's detections
    classes: np.ndarray
    scores: np.ndarray
    objects: np.ndarray  # the index of the object that it matches at IoU 0.5 in that image, or -1
    correct: np.ndarray  # true positives
    ignored: np.ndarray  # on a difficult object or a crowd, or of an unlabelled class


def match(split: Split, all_detections: Sequence[Detections], threshold: float = IOU) -> Matches:
    """Match by VOC's rules: a detection selects the object of highest IoU, matched or not.

    Args:
        split: The labelled images.
        all_detections: The detections of each image, with the split's class indices.
        threshold: The minimum IoU of a match.
    """
    results = [
        _match_image(*pair, threshold) for pair in zip(split.samples, all_detections, strict=True)
    ]
    objects, ignored = map(np.concatenate, zip(*results, strict=True))
    matches, order = _sort_by_score(all_detections, np.arange(len(all_detections)), objects)
    offsets = np.cumsum([0, *(len(sample.labels) for sample in split.samples)])
    object_indices = np.where(matches.objects >= 0, matches.objects + offsets[matches.images], -1)
    is_first = np.zeros(len(order), bool)
    is_first[np.unique(object_indices, return_index=True)[1]] = True
    ignored = ignored[order]
    return replace(matches, correct=is_first & (object_indices >= 0) & ~ignored, ignored=ignored)


def match_coco(split: Split, all_detections: Sequence[Detections]) -> list[Matches]:
    """Match by COCO's rules: a detection takes the unmatched object with the highest IoU.

    Args:
        split: The labelled images.
        all_detections: The detections of each image, with the split's class indices.

    Returns:
        The matches at each of `COCO_IOU_THRESHOLDS`.
    """
    max_count = compute_max_detections(split)
    results = [
        _match_image_coco(*pair, max_count)
        for pair in zip(split.samples, all_detections, strict=True)
    ]
    objects, correct, ignored = np.concatenate(results, axis=1)
    matches, order = _sort_by_score(all_detections, np.argsort(sort_images_by_id(split)), objects)
    correct, ignored = correct[order], ignored[order]
    return [
        replace(matches, correct=correct & 1 << bit > 0, ignored=ignored & 1 << bit > 0)
        for bit in range(len(COCO_IOU_THRESHOLDS))
    ]


def compute_max_detections(split: Split) -> int:
    """COCO's cap on an image's detections of one class: 100, or more if `split` needs it."""
    max_count = max(np.bincount(sample.labels, minlength=1).max() for sample in split.samples)
    return max(COCO_MAX_DETECTIONS, int(max_count) * 3 // 2)


def sort_images_by_id(split: Split) -> list[int]:
    """The image indices of `split` in the order in which pycocotools breaks ties in score."""
    return sorted(range(len(split)), key=lambda index: str(split.samples[index].id).zfill(40))


def is_unlabelled(sample: Sample, detections: Detections) -> np.ndarray:
    """Mask the `detections` of classes that the dataset of `sample` does not declare."""
    if not sample.unlabelled_classes:
        return np.zeros(len(detections), bool)
    return np.isin(detections.classes, sample.unlabelled_classes)


def _sort_by_score(
    all_detections: Sequence[Detections], image_ranks: np.ndarray, objects: np.ndarray
) -> tuple[Matches, np.ndarray]:
    """Return the sorted detections, none of them correct or ignored, and the sort order."""
    counts = [len(detections) for detections in all_detections]
    images = np.repeat(np.arange(len(all_detections)), counts)
    scores = np.concatenate([detections.scores for detections in all_detections])
    order = np.lexsort((image_ranks[images], -scores))
    rows = np.concatenate([np.arange(count) for count in counts])
    classes = np.concatenate([detections.classes for detections in all_detections])
    columns = (column[order] for column in (images, rows, classes, scores, objects))
    return Matches(*columns, *np.zeros((2, len(order)), bool)), order


def _match_image(
    sample: Sample, detections: Detections, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each detection, return the object that it selects or -1, and whether it is ignored."""
    ignored = is_unlabelled(sample, detections)
    if not len(sample.labels) or not len(detections):
        return np.full(len(detections), -1), ignored
    same_class = detections.classes[:, None] == sample.labels
    ious = boxes.compute_iou(detections.boxes, sample.boxes) * (same_class & ~sample.crowd)
    best = ious.argmax(axis=1)
    is_match = ious.max(axis=1) >= threshold
    ignored |= is_match & sample.difficult[best]
    if sample.crowd.any():
        # As in COCO, a crowd absorbs any number of detections that lie mostly inside it.
        inside = boxes.compute_intersections(detections.boxes, sample.boxes)
        inside = inside * (same_class & sample.crowd)
        ignored |= ~is_match & (
            inside.max(axis=1) > threshold * boxes.compute_areas(detections.boxes)
        )
    return np.where(is_match, best, -1), ignored


def _match_image_coco(sample: Sample, detections: Detections, max_count: int) -> np.ndarray:
    """Return (3, N): each detection's object or -1, and its `correct` and `ignored` bit masks.

    Bit `i` of a mask stands for `COCO_IOU_THRESHOLDS[i]`, so one pass serves all thresholds.
    """
    excluded = is_unlabelled(sample, detections)
    if len(detections) > max_count:
        order = np.lexsort((-detections.scores, detections.classes))
        classes = detections.classes[order]
        excluded[order] |= np.arange(len(order)) - np.searchsorted(classes, classes) >= max_count
    objects, correct = [-1] * len(detections), [0] * len(detections)
    ignored = (excluded * _ALL_THRESHOLDS_MASK).tolist()

    ious = boxes.compute_iou(detections.boxes, sample.boxes)
    if sample.crowd.any():
        exact_boxes = detections.boxes.astype(np.float64)
        inside = boxes.compute_intersections(exact_boxes, sample.boxes[sample.crowd])
        ious[:, sample.crowd] = (
            inside / np.maximum(boxes.compute_areas(exact_boxes), 1e-12)[:, None]
        )
    rows, columns = np.nonzero((ious >= IOU) & (detections.classes[:, None] == sample.labels))
    ious, is_ignored = ious[rows, columns], sample.ignored[columns]
    masks = (1 << np.searchsorted(COCO_IOU_THRESHOLDS, ious, side="right")) - 1
    # A detection prefers regular objects to ignored ones, then a higher IoU, then a later object.
    order = np.lexsort((-columns, -ious, is_ignored, rows, -detections.scores[rows]))
    pairs = np.column_stack([rows, columns, masks, is_ignored, sample.crowd[columns]])[order]
    matched_masks = [0] * len(sample.labels)
    for row, column, mask, is_ignored_object, is_crowd in pairs.tolist():
        mask &= ~(correct[row] | ignored[row] | matched_masks[column])
        (ignored if is_ignored_object else correct)[row] |= mask
        if not is_crowd:
            matched_masks[column] |= mask
        if mask & 1:
            objects[row] = column
    return np.array([objects, correct, ignored], np.int32)
