"""Precision, recall, mAP50 and mAP50-95, as training and `evaluate` both report them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_yolo.evaluation import matching, precision
from keras_yolo.records import Detections, Split

METRIC_NAMES = ("precision", "recall", "mAP50", "mAP50-95")


@dataclass(frozen=True)
class DetectionMetrics:
    """All values are from 0 to 1. Classes without objects are left out."""

    by_class: dict[str, dict[str, float]]  # by class name, then by `METRIC_NAMES`
    score_threshold: float  # of precision and recall; it gives the highest mean F1
    f1: float  # that mean
    matches: matching.Matches  # at IoU 0.5
    curves: dict[str, precision.Curve]  # at IoU 0.5

    @property
    def means(self) -> dict[str, float]:
        """The mean over the classes of each of `METRIC_NAMES`."""
        rows = self.by_class.values()
        return {name: float(np.mean([row[name] for row in rows] or [0])) for name in METRIC_NAMES}


def compute_metrics(split: Split, all_detections: Sequence[Detections]) -> DetectionMetrics:
    """Compute precision, recall, mAP50 and mAP50-95 by COCO's protocol.

    Args:
        split: The labelled images.
        all_detections: The detections of each image, with the split's class indices.

    Returns:
        The metrics of each class, and their `means`.
    """
    object_counts = split.count_objects()
    matches = matching.match_coco(split, all_detections)
    average_precisions = np.array(
        [
            [curve.average_precision("coco") for curve in curves.values()]
            for curves in (precision.compute_class_curves(each, object_counts) for each in matches)
        ]
    )
    curves = {
        split.class_names[class_index]: curve
        for class_index, curve in precision.compute_class_curves(matches[0], object_counts).items()
    }
    f1, score_threshold = precision.find_best_f1(curves.values())
    by_class = {}
    for (name, curve), by_iou in zip(curves.items(), average_precisions.T, strict=True):
        values = (*curve.get_operating_point(score_threshold), by_iou[0], by_iou.mean())
        by_class[name] = dict(zip(METRIC_NAMES, map(float, values), strict=True))
    return DetectionMetrics(by_class, score_threshold, f1, matches[0], curves)
