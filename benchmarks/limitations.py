"""The paper's limitations: both heads on one backbone and on the same images, and `yolo-resnet`."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

import keras_yolo
from benchmarks.bench import Bench, print_result, run_cli
from keras_yolo import boxes, presets
from keras_yolo.evaluation import matching, scoring
from keras_yolo.records import Sample

SHARED = ("--weights", "imagenet", "--size", 224, "--batch-size", 32)
# The epochs give each about the same training time on two cores.
RUNS = {
    "grid": ("--model", "fast-yolo", "--backbone", "mobilenet", "--epochs", 8),
    "pyramid": ("--model", "yolo-mobile", "--epochs", 28),
    "yolo-resnet": ("--model", "yolo-resnet", "--epochs", 10),
}


def _is_crowded(sample: Sample) -> np.ndarray:
    """Another object's center is less than a cell of the 7x7 grid away."""
    centers = (sample.boxes[:, :2] + sample.boxes[:, 2:]) / 2 / sample.size
    return (np.abs(centers[:, None] - centers).max(axis=2) < 1 / 7).sum(axis=1) > 1


KINDS = {
    "crowded": _is_crowded,
    "small": lambda sample: boxes.compute_areas(sample.boxes) < 0.01 * np.prod(sample.size),
    "elongated": lambda sample: (
        np.ptp(np.log(boxes.compute_sizes(sample.boxes)), axis=1) > np.log(3)
    ),
}


def run(bench: Bench) -> None:
    data = bench.data / "voc2007"
    val = keras_yolo.open_dataset(data).split("val")
    for name, options in RUNS.items():
        if not Path(name).exists():
            run_cli("train", "--data", data, *SHARED, *options, "--out", name)
        with open(Path(name, "history.csv")) as history:
            seconds = sum(float(row["seconds"]) for row in csv.DictReader(history))
        print_result(name, f"{seconds:.0f} s of training")
        detector = keras_yolo.Detector(name, score=presets.EVALUATION_SCORE)
        all_detections = [
            x.with_classes(val.class_names) for x in detector([s.source for s in val.samples])
        ]
        for iou_threshold in (0.5, 0.75):
            mean = scoring.compute_map(
                val, all_detections, "voc07", matching.match(val, all_detections, iou_threshold)
            ).mean
            print_result(f"  {name}, 11-point mAP at IoU {iou_threshold}", f"{mean:.3f}")
        # Recall among each image's best detections, as false positives have no size or crowding.
        best = [detections.select(np.arange(len(detections)) < 30) for detections in all_detections]
        for kind, is_of_kind in KINDS.items():
            samples = [replace(s, difficult=s.difficult | ~is_of_kind(s)) for s in val.samples]
            subset = replace(val, samples=samples)
            true_positive_count, objects = (
                matching.match(subset, best).correct.sum(),
                subset.count_objects().sum(),
            )
            print_result(
                f"  {name}, {kind} objects detected", f"{true_positive_count} of {objects}"
            )
