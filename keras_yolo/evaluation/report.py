"""Writing the plots of an evaluation."""

from collections.abc import Sequence
from pathlib import Path

from keras_yolo.evaluation import error_analysis, mistakes, plots
from keras_yolo.evaluation.metrics import DetectionMetrics
from keras_yolo.records import Detections, Split

_MISTAKES_PER_KIND = 12


def write_plots(
    directory: Path,
    split: Split,
    all_detections: Sequence[Detections],
    metrics: DetectionMetrics,
    error_fractions: dict[str, float] | None,
    groups: error_analysis.Groups,
) -> None:
    """Plot `metrics` of `all_detections` on `split` into `directory`.

    `error_fractions` adds the pie chart. `groups` has the class names that count as similar.
    """
    threshold = metrics.score_threshold
    matrix = error_analysis.compute_confusion_matrix(split, all_detections, threshold)
    plots.save(plots.plot_precision_recall(metrics.curves), directory / "precision-recall.png")
    plots.save(plots.plot_f1(metrics.curves, threshold), directory / "f1.png")
    plots.save(
        plots.plot_confusion_matrix(matrix, split.class_names, threshold),
        directory / "confusion.png",
    )
    if error_fractions:
        plots.save(plots.plot_error_fractions(error_fractions), directory / "errors.png")
    if all(sample.source for sample in split.samples):  # Results can be scored without images.
        false_positives, false_positive_count = mistakes.find_false_positives(
            split, all_detections, metrics, groups, _MISTAKES_PER_KIND
        )
        false_negatives, false_negative_count = mistakes.find_false_negatives(
            split, metrics, _MISTAKES_PER_KIND
        )
        sections = {
            f"False positives at score threshold {threshold}: {len(false_positives)} of "
            f"{false_positive_count}, in red": false_positives,
            f"False negatives: {len(false_negatives)} of {false_negative_count}, "
            "in orange": false_negatives,
        }
        plots.save(plots.plot_mistakes(sections, split.class_names), directory / "mistakes.jpg")
