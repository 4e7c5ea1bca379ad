"""Selecting false positives and false negatives, and cropping them for display."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from keras_yolo import boxes, images
from keras_yolo.evaluation import error_analysis
from keras_yolo.evaluation.metrics import DetectionMetrics
from keras_yolo.records import Detections, Sample, Split

_CROP_SIZE = 256
_MIN_CONTEXT_PIXELS = 48
_CONTEXT_FACTOR = 1.5


@dataclass(frozen=True)
class Mistake:
    sample: Sample
    box: np.ndarray
    caption: str

    @property
    def file_name(self) -> str:
        is_file = not isinstance(self.sample.source, images.Embedded)
        return os.path.basename(str(self.sample.source)) if is_file else str(self.sample.id)

    def load_crop(self) -> tuple[Image.Image, np.ndarray]:
        """Return a square crop around the box, and its region in pixels of the image."""
        image, _ = images.load(self.sample.source)
        corners = np.clip(self.box, 0, boxes.compute_pixel_scale(image.size)).reshape(2, 2)
        size = max(np.ptp(corners, axis=0).max() * _CONTEXT_FACTOR, _MIN_CONTEXT_PIXELS)
        size = int(min(size, max(image.size)))
        # Shift the square into the image where it fits, and center the image where it does not.
        slack = np.array(image.size) - size
        top_left = np.where(slack < 0, slack / 2, (corners.mean(axis=0) - size / 2).clip(0, slack))
        region = np.concatenate([top_left, top_left + size]).round()
        return image.crop(tuple(region)).resize((_CROP_SIZE, _CROP_SIZE)), region


def find_false_positives(
    split: Split,
    all_detections: Sequence[Detections],
    metrics: DetectionMetrics,
    groups: error_analysis.Groups,
    max_count: int,
) -> tuple[list[Mistake], int]:
    """Return the highest-scoring false positives above the threshold, and their total count.

    Args:
        split: The labelled images.
        all_detections: The detections of each image.
        metrics: Their matches and the score threshold.
        groups: Groups of class names that count as similar.
        max_count: The maximum number to return.
    """
    matches = metrics.matches
    indices = np.flatnonzero(~matches.correct & ~matches.ignored & _is_above_threshold(metrics))
    selected = indices[:max_count]
    categories = error_analysis.categorize_errors(split, all_detections, matches, selected, groups)
    mistakes = [
        Mistake(
            split.samples[matches.images[index]],
            all_detections[matches.images[index]].boxes[matches.rows[index]],
            f"{matches.scores[index]:.2f} {error_analysis.CATEGORIES[category]}: "
            f"{split.class_names[matches.classes[index]]}",
        )
        for index, category in zip(selected, categories, strict=True)
    ]
    return mistakes, len(indices)


def find_false_negatives(
    split: Split, metrics: DetectionMetrics, max_count: int
) -> tuple[list[Mistake], int]:
    """Return up to `max_count` missed objects of `split`, balanced by class, and their total.

    `metrics` has the matches and the score threshold.
    """
    matches = metrics.matches
    is_detected = matches.correct & _is_above_threshold(metrics)
    pairs = np.column_stack([matches.images, matches.objects])[is_detected]
    detected = set(map(tuple, pairs.tolist()))
    missed = [
        (sample, object_index)
        for image_index, sample in enumerate(split.samples)
        for object_index in np.flatnonzero(~sample.ignored).tolist()
        if (image_index, object_index) not in detected
    ]
    class_counts: Counter[int] = Counter()
    ranked = []
    for sample, object_index in missed:
        class_index = sample.labels[object_index]
        class_counts[class_index] += 1
        caption = f"missed: {split.class_names[class_index]}"
        mistake = Mistake(sample, sample.boxes[object_index], caption)
        ranked.append((class_counts[class_index], mistake))
    ranked.sort(key=lambda item: item[0])
    return [mistake for _, mistake in ranked[:max_count]], len(missed)


def _is_above_threshold(metrics: DetectionMetrics) -> np.ndarray:
    return metrics.matches.scores > np.float64(metrics.score_threshold)
