"""mAP under a named protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from keras_yolo.evaluation import matching, precision
from keras_yolo.records import Detections, Split


@dataclass(frozen=True)
class Score:
    metric: str
    by_class: dict[str, float | None]  # None for a class with no objects in the split
    details: dict[str, float] = field(default_factory=dict)  # COCO's other summary metrics

    @property
    def mean(self) -> float:
        return float(np.mean([ap for ap in self.by_class.values() if ap is not None] or [0]))


def compute_map(
    split: Split,
    all_detections: Sequence[Detections],
    metric: str,
    matches: matching.Matches | None = None,
) -> Score:
    """Compute the AP of each class, and their mean.

    Args:
        split: The labelled images.
        all_detections: An item for each image, with the class indices of `split`.
        metric: A key of `presets.METRICS`.
        matches: The result of `matching.match`, if it is already computed. COCO ignores it.
    """
    if metric == "coco":
        from keras_yolo.evaluation.coco_metric import compute_coco_metrics

        return Score(metric, *compute_coco_metrics(split, all_detections))
    curves = precision.compute_class_curves(
        matches or matching.match(split, all_detections), split.count_objects()
    )
    return Score(
        metric,
        {
            name: curves[index].average_precision(metric) if index in curves else None
            for index, name in enumerate(split.class_names)
        },
    )
