"""The result of an evaluation, as data and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from keras_yolo import console, presets
from keras_yolo.evaluation import matching, precision
from keras_yolo.evaluation.combination import Combination
from keras_yolo.evaluation.metrics import METRIC_NAMES, DetectionMetrics
from keras_yolo.evaluation.scoring import compute_map
from keras_yolo.records import Detections, Split


@dataclass(frozen=True, repr=False)
class Evaluation:
    metric: str
    split: str
    images: int
    mAP: float | None = None  # by `metric`; None for a split without labels
    AP: dict[str, float | None] = field(default_factory=dict)  # None for a class without objects
    objects: dict[str, int] = field(default_factory=dict)
    best_f1: dict[str, float] = field(default_factory=dict)  # by class, each at its own threshold
    # The class means of `METRIC_NAMES`, "best F1", its threshold "at score", and COCO's details.
    overall: dict[str, float] = field(default_factory=dict)
    by_class: dict[str, dict[str, float]] = field(default_factory=dict)  # `METRIC_NAMES` of each
    errors: dict[str, float] | None = None
    combination: Combination | None = None
    score_floor: float | None = None  # None for results files
    tile: int | None = None  # the side of the tiles that the model ran on
    max_detections: int = matching.COCO_MAX_DETECTIONS  # per image and class, in COCO's protocol
    source: str = ""  # the path of the model or the results
    training_images: int | None = None  # the scored images known to be trained on; None if unknown

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"protocol": presets.METRICS[self.metric]}

    def __repr__(self) -> str:
        if self.mAP is None:
            return f"The split {self.split!r} has no labels, so there is no mAP."
        lines = [self._format_table(), "", *self._format_summary()]
        if self.errors is not None:
            fractions = [(name, f"{fraction:.1%}") for name, fraction in self.errors.items()]
            lines += ["", console.format_table([("top detections", "fraction"), *fractions])]
        if both := self.combination:
            lines += [
                "",
                f"Boosted by our own formula (weight {both.weight:g}, IoU from "
                f"{both.least_overlap:g}), on the {both.images} images not used for tuning:",
                f"alone {both.alone:.4f}, partner {both.partner:.4f}, combined "
                f"{both.combined:.4f}, gain {both.combined - both.alone:+.4f}",
                f"merged with the partner's other boxes (at {both.added_share:g} times their "
                f"score) {both.merged:.4f}, gain {both.merged - both.alone:+.4f}",
            ]
        return "\n".join(lines)

    def _format_table(self) -> str:
        def format_row(name: str, count: int, values: dict[str, float], *rest: Any) -> list[Any]:
            return [name, count, *(f"{x:.3f}" for x in (*map(values.get, METRIC_NAMES), *rest))]

        rows: list[Sequence[object]] = [
            ("class", "objects", *METRIC_NAMES, f"AP ({self.metric})", "best F1")
        ]
        for name, ap in self.AP.items():
            if ap is None:
                rows.append((name, 0, "absent", *[""] * (len(rows[0]) - 3)))
            else:
                values = (self.by_class[name], ap, self.best_f1[name])
                rows.append(format_row(name, self.objects[name], *values))
        total = sum(self.objects.values())
        rows.append(format_row("(all)", total, self.overall, self.mAP, self.overall["best F1"]))
        return console.format_table(rows)

    def _format_summary(self) -> list[str]:
        details = dict(self.overall)
        lines = [
            f"Precision and recall are at IoU 0.5 and score threshold {details.pop('at score')}, "
            f"which gives the best mean F1, {details.pop('best F1'):.3f}."
        ]
        if self.max_detections != matching.COCO_MAX_DETECTIONS:
            lines.append(
                f"COCO's cap of {matching.COCO_MAX_DETECTIONS} detections per image and class is "
                f"raised to {self.max_detections} for this data."
            )
        floor = f", scores from {self.score_floor}" if self.score_floor else ""
        lines.append(
            f"mAP {self.mAP:.4f} ({self.metric}, {presets.METRICS[self.metric]}{floor}) "
            f"on {self.images} images of {self.split}"
        )
        if coco := [f"{name} {x:.3f}" for name, x in details.items() if name not in METRIC_NAMES]:
            lines.append(", ".join(coco))
        if self.training_images:
            quantifier = "All" if self.training_images == self.images else "At least"
            lines.append(
                f"{quantifier} {self.training_images} of these images were used in training, "
                "so this is not a validation result."
            )
        return lines


def summarize(
    split: Split,
    all_detections: Sequence[Detections],
    matches: matching.Matches,
    metrics: DetectionMetrics,
    metric: str,
) -> Evaluation:
    """Build the `Evaluation` of a detector.

    Args:
        split: The labelled images.
        all_detections: The detections of each image.
        matches: Their matches by VOC's rules.
        metrics: The result of `compute_metrics`.
        metric: The protocol of the mAP, a key of `presets.METRICS`.
    """
    result = compute_map(split, all_detections, metric, matches)
    operating_point = {"best F1": metrics.f1, "at score": metrics.score_threshold}
    return Evaluation(
        metric,
        split.name,
        len(split),
        mAP=result.mean,
        AP=result.by_class,
        objects=dict(zip(split.class_names, split.count_objects().tolist(), strict=True)),
        best_f1={name: precision.find_best_f1([c])[0] for name, c in metrics.curves.items()},
        overall=metrics.means | operating_point | result.details,
        by_class=metrics.by_class,
        max_detections=matching.compute_max_detections(split),
    )
