"""Combining two detectors as the paper does (section 4.3): agreement raises a score.

The paper gives no formula. Ours is `score + weight * partner's score * IoU`, for the partner's box
of the same class that gives the most, among those that overlap enough.

The merge goes beyond the paper: it also adds the boxes that only the partner detected.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from keras_yolo import boxes
from keras_yolo.errors import UserError
from keras_yolo.evaluation.matching import IOU
from keras_yolo.evaluation.scoring import compute_map
from keras_yolo.records import Detections, Split

_WEIGHTS = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0)
_IOU_THRESHOLDS = (0.3, 0.5, 0.7)
_SCORE_FACTORS = (0.0, 0.1, 0.3, 1.0, 3.0)


@dataclass(frozen=True)
class Combination:
    """The constants are tuned on every second image, and the mAP values come from the rest.

    The field names are keys of `evaluation.json`.
    """

    weight: float
    least_overlap: float
    added_share: float  # of its own score, for a box that the merge adds
    images: int
    alone: float
    partner: float
    combined: float
    merged: float


def boost(own: Detections, partner: Detections, weight: float, min_iou: float) -> Detections:
    """Raise the scores of `own` where `partner` has a box of the same class.

    Args:
        own: One image's detections.
        partner: The second detector's, for that image.
        weight: The factor of the partner's score times the IoU.
        min_iou: The IoU from which two boxes agree.
    """
    ious = boxes.compute_iou(own.boxes, partner.boxes)
    agreeing = (ious >= min_iou) & (own.classes[:, None] == partner.classes)
    support = (agreeing * ious * partner.scores).max(axis=1, initial=0)
    return _sort_by_score(replace(own, scores=own.scores + weight * support))


def merge(own: Detections, partner: Detections, score_factor: float) -> Detections:
    """Add to `own` the boxes that only `partner` has, with their scores times `score_factor`."""
    is_same_class = partner.classes[:, None] == own.classes
    ious = boxes.compute_iou(partner.boxes, own.boxes) * is_same_class
    new = partner.select((ious < IOU).all(axis=1) & (score_factor > 0))
    return _sort_by_score(
        replace(
            own,
            boxes=np.concatenate([own.boxes, new.boxes]),
            scores=np.concatenate([own.scores, new.scores * score_factor]),
            classes=np.concatenate([own.classes, new.classes]),
        )
    )


def combine(
    split: Split, own: Sequence[Detections], partner: Sequence[Detections], metric: str
) -> tuple[Combination, dict[str, list[Detections]]]:
    """Tune the constants on half of the images, and compute the mAP on the others.

    Args:
        split: The labelled images.
        own: The detections of each image.
        partner: The second detector's.
        metric: A key of `presets.METRICS`.

    Returns:
        The constants and mAP values, and every image's detections as `boosted` and as `merged`.
    """
    if len(split) < 2:
        raise UserError("`boost_with` needs at least two images: one half tunes, the other tests.")
    tuning_half, test_half = slice(0, None, 2), slice(1, None, 2)

    def compute_half_map(half: slice, all_detections: Iterable[Detections]) -> float:
        return compute_map(
            replace(split, samples=split.samples[half]), list(all_detections), metric
        ).mean

    def tune_constants(
        step: Callable[..., Detections], all_detections: Sequence[Detections], *grid: Any
    ) -> Any:
        pairs = list(zip(all_detections, partner, strict=True))
        best = max(
            product(*grid),
            key=lambda constants: compute_half_map(
                tuning_half, (step(*pair, *constants) for pair in pairs[tuning_half])
            ),
        )
        return best, [step(*pair, *best) for pair in pairs]

    (weight, min_iou), boosted = tune_constants(boost, own, _WEIGHTS, _IOU_THRESHOLDS)
    (score_factor,), merged = tune_constants(merge, boosted, _SCORE_FACTORS)
    mean_aps = (
        compute_half_map(test_half, all_detections[test_half])
        for all_detections in (own, partner, boosted, merged)
    )
    combination = Combination(weight, min_iou, score_factor, len(split) // 2, *mean_aps)
    return combination, {"boosted": boosted, "merged": merged}


def _sort_by_score(detections: Detections) -> Detections:
    return detections.select(np.argsort(-detections.scores, kind="stable"))
