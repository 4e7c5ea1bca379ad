"""Run an exported file in its own runtime, and compare it with the Keras model."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_yolo import boxes, images, presets
from keras_yolo.evaluation import matching, scoring
from keras_yolo.evaluation.precision import Curve
from keras_yolo.inference.detector import Detector
from keras_yolo.inference.runtimes import open_runtime
from keras_yolo.inference.runtimes.keras_model import KerasRuntime
from keras_yolo.models import DetectionModel
from keras_yolo.records import Detections, Split

_MAX_MAP_LOSS = 0.01
_MIN_AGREEMENT = 0.85
_MAX_SCORE_ERROR = 0.05
_UNUSABLE_SCORE_ERROR = 0.25
_AGREEMENT_SCORE_TOLERANCE = 0.15
_TOP_SCORE_COUNT = 5  # per image
_BOOTSTRAP_RESAMPLE_COUNT = 100
_ONE_SIDED_95_PERCENT_Z = 1.645


@dataclass(frozen=True)
class Verification:
    """The size and latency of an exported file, and its differences from the Keras model."""

    megabytes: float
    milliseconds: float  # for one image that is already at the input size
    agreement: float | None  # the fraction of Keras's confident detections that the file reproduces
    score_error: float  # the mean absolute difference of each image's top scores
    mAP: float | None
    keras_mAP: float | None
    mAP_standard_error: float = 0.0  # of `keras_mAP - mAP`, over the choice of images

    def find_tolerance_violation(self) -> str | None:
        """Return a description of the first tolerance that the file exceeds, or None."""
        loss = (self.keras_mAP or 0) - (self.mAP or 0)
        if loss - _ONE_SIDED_95_PERCENT_Z * self.mAP_standard_error > _MAX_MAP_LOSS:
            return f"it loses {loss * 100:.1f} ± {self.mAP_standard_error * 100:.1f} points of mAP"
        if self.agreement is not None and self.agreement < _MIN_AGREEMENT:
            return f"it reproduces only {self.agreement:.0%} of the Keras model's detections"
        if not self.score_error <= _MAX_SCORE_ERROR:  # also for NaN
            return f"its mean score error is {self.score_error:.2f}"
        return None

    @property
    def is_unusable(self) -> bool:
        """Whether the error is far beyond the tolerances and the noise of a weak model."""
        lost_half = (self.mAP or 0) < (self.keras_mAP or 0) / 2 - 0.05
        return lost_half or not self.score_error <= _UNUSABLE_SCORE_ERROR

    def __str__(self) -> str:
        parts = [f"{self.megabytes:.1f} MB", f"{self.milliseconds:.1f} ms/image"]
        if self.agreement is not None:
            parts.append(f"agreement with Keras {self.agreement:.1%}")
        parts.append(f"mean score error {self.score_error:.3f}")
        if self.mAP is not None:
            parts.append(
                f"mAP {self.mAP:.3f} (Keras: {self.keras_mAP:.3f}; standard error of the "
                f"difference: {self.mAP_standard_error:.3f}; {presets.DEFAULT_METRIC})"
            )
        return ", ".join(parts)


class Verifier:
    """Compare exported files with the Keras model that they came from.

    Args:
        model: The Keras model.
        split: The images to compare on. If it has objects of the model's classes, mAP is compared.
    """

    def __init__(self, model: DetectionModel, split: Split) -> None:
        self._model, self._split = model, split.with_classes(model.class_names)
        self._has_objects = self._split.count_objects()[: len(model.class_names)].any()
        runtime = KerasRuntime(model.with_options(score_threshold=presets.EVALUATION_SCORE))
        self._expected = self._detect_all(Detector(runtime))

    def verify_export(self, path: Path) -> Verification:
        """Measure the exported file or directory at `path`."""
        runtime = open_runtime(path, {}, None, None)
        milliseconds = self._measure_latency(Detector(runtime, tile="none"))
        runtime = runtime.with_score_threshold(presets.EVALUATION_SCORE)  # frees the first one
        actual = self._detect_all(Detector(runtime))
        pairs = list(zip(self._expected, actual, strict=True))
        reproduced = np.concatenate([_mark_reproduced(*pair) for pair in pairs])
        files = [path] if path.is_file() else [f for f in path.rglob("*") if f.is_file()]
        score_errors = [np.abs(_get_top_scores(a) - _get_top_scores(b)) for a, b in pairs]
        return Verification(
            megabytes=sum(file.stat().st_size for file in files) / 1e6,
            milliseconds=milliseconds,
            agreement=float(reproduced.mean()) if len(reproduced) else None,
            score_error=float(np.mean(score_errors)),
            mAP=self._compute_map(actual),
            keras_mAP=self._compute_map(self._expected),
            mAP_standard_error=estimate_standard_error(self._split, self._expected, actual),
        )

    def _detect_all(self, detector: Detector) -> list[Detections]:
        return list(detector.stream(sample.source for sample in self._split.samples))

    def _compute_map(self, detections: Sequence[Detections]) -> float | None:
        if not self._has_objects:
            return None
        return scoring.compute_map(self._split, detections, presets.DEFAULT_METRIC).mean

    def _measure_latency(self, detector: Detector) -> float:
        image = images.load_resized(self._split.samples[0].source, self._model.size)
        durations = []
        for _ in range(11):
            start_time = time.perf_counter()
            detector(image)
            durations.append(time.perf_counter() - start_time)
        return statistics.median(durations) * 1000


def estimate_standard_error(
    split: Split, first: Sequence[Detections], second: Sequence[Detections]
) -> float:
    """Estimate the standard error of the mAP difference of two models by a paired bootstrap.

    Args:
        split: The labelled images, which are resampled with replacement.
        first: One model's detections for each image.
        second: The other model's detections for each image.

    Returns:
        The standard deviation of the difference over the resamples. The seed is fixed.
    """
    image_weights = np.random.default_rng(0).multinomial(
        len(split), np.full(len(split), 1 / len(split)), _BOOTSTRAP_RESAMPLE_COUNT
    )
    first_maps, second_maps = (
        _compute_weighted_maps(split, detections, image_weights) for detections in (first, second)
    )
    return float(np.std(first_maps - second_maps, ddof=1))


def _compute_weighted_maps(
    split: Split, detections: Sequence[Detections], image_weights: np.ndarray
) -> np.ndarray:
    """Return one mAP for each row of `image_weights`, which says how often each image counts."""
    matches = matching.match(split, detections)
    object_counts = image_weights @ [
        np.bincount(sample.labels[~sample.ignored], minlength=len(split.class_names))
        for sample in split.samples
    ]
    ap_sums = np.zeros(len(image_weights))
    for class_index in np.flatnonzero(object_counts.any(axis=0)):
        mask = (matches.classes == class_index) & ~matches.ignored
        weights, correct = image_weights[:, matches.images[mask]], matches.correct[mask]
        # AP depends on the curve only at its true positives.
        true_positives = weights[:, correct].cumsum(axis=1)
        precisions = true_positives / np.maximum(weights.cumsum(axis=1)[:, correct], 1)
        recalls = true_positives / np.maximum(object_counts[:, [class_index]], 1)
        scores = matches.scores[mask][correct]
        ap_sums += [
            Curve(scores, precision, recall).average_precision(presets.DEFAULT_METRIC)
            for precision, recall in zip(precisions, recalls, strict=True)
        ]
    return ap_sums / np.maximum(np.count_nonzero(object_counts, axis=1), 1)


def _mark_reproduced(expected: Detections, actual: Detections) -> np.ndarray:
    expected = expected.select(expected.scores > presets.DISPLAY_SCORE)
    expected = expected.select(boxes.compute_areas(expected.boxes) > 0)
    return (
        (boxes.compute_iou(expected.boxes, actual.boxes) >= matching.IOU)
        & (expected.classes[:, None] == actual.classes)
        & (np.abs(expected.scores[:, None] - actual.scores) <= _AGREEMENT_SCORE_TOLERANCE)
    ).any(axis=1)


def _get_top_scores(detections: Detections) -> np.ndarray:
    return np.pad(detections.scores, (0, _TOP_SCORE_COUNT))[:_TOP_SCORE_COUNT]
