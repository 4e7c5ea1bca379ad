"""Precision-recall curves, and the metrics that summarize them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from keras_yolo.evaluation.matching import Matches

# These carry the rounding errors that the reference evaluators' do: 0.30000000000000004.
_RECALL_LEVELS = {"voc07": np.arange(0, 1.1, 0.1), "coco": np.linspace(0, 1, 101)}


@dataclass(frozen=True)
class Curve:
    """Precision and recall after each detection, by descending score."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)

    def average_precision(self, metric: str) -> float:
        """Integrate the precision envelope as the protocol `metric` does."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        if metric == "voc12":
            return float(np.diff(self.recall, prepend=0) @ envelope)
        indices = np.searchsorted(self.recall, _RECALL_LEVELS[metric])
        return float(np.append(envelope, 0)[indices].mean())

    def get_operating_point(self, score_threshold: float) -> tuple[float, float]:
        """Return the precision and recall of the detections above `score_threshold`."""
        if not (detection_count := np.count_nonzero(self.scores > score_threshold)):
            return 0.0, 0.0
        return float(self.precision[detection_count - 1]), float(self.recall[detection_count - 1])


def compute_class_curves(matches: Matches, object_counts: np.ndarray) -> dict[int, Curve]:
    """Compute a curve from `matches` for each class whose entry in `object_counts` is not 0."""
    indices = np.flatnonzero(~matches.ignored)
    # NumPy uses radix sort for 16-bit keys.
    keys = matches.classes[indices].astype(np.min_scalar_type(len(object_counts)))
    boundaries = np.cumsum(np.bincount(keys, minlength=len(object_counts)))
    groups = np.split(indices[np.argsort(keys, kind="stable")], boundaries)
    curves = {}
    for class_index in np.flatnonzero(object_counts).tolist():
        true_positives = np.cumsum(matches.correct[groups[class_index]])
        curves[class_index] = Curve(
            matches.scores[groups[class_index]].astype(np.float64),
            true_positives / np.arange(1, len(true_positives) + 1),
            true_positives / object_counts[class_index],
        )
    return curves


def compute_mean_f1(curves: Collection[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct scores, descending, and the mean F1 of `curves` down to each."""
    scores = np.concatenate([[], *(curve.scores for curve in curves)])
    steps = np.concatenate([[], *(np.diff(curve.f1, prepend=0) for curve in curves)])
    negated_scores, inverse = np.unique(-scores, return_inverse=True)
    return -negated_scores, np.cumsum(np.bincount(inverse, steps)) / max(len(curves), 1)


def find_best_f1(curves: Collection[Curve]) -> tuple[float, float]:
    """Return the highest mean F1 of `curves`, and a score threshold that gives it.

    The threshold is a short decimal strictly between two scores, so it can be printed exactly.
    """
    scores, f1 = compute_mean_f1(curves)
    if not len(scores):
        return 0.0, 0.0
    index = int(f1.argmax())
    upper = float(scores[index])
    lower = float(scores[index + 1]) if index + 1 < len(scores) else upper - (abs(upper) or 1) / 10
    midpoint = (lower + upper) / 2
    # Adjacent floats have no value between them; `lower` then selects the same detections.
    candidates = (round(midpoint, digits) for digits in range(2, 18))
    threshold = next((value for value in candidates if lower < value < upper), lower)
    return round(float(f1[index]), 12), threshold
