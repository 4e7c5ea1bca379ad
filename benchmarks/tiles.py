"""Tiled inference: the bundled model in int8 on sheets of 5x5 VOC images, and on the images."""

import time
from pathlib import Path

import keras_yolo
from benchmarks import inputs
from benchmarks.bench import Bench, print_result, run_cli
from keras_yolo import presets
from keras_yolo.evaluation import matching, scoring
from keras_yolo.records import Split

TILE_SIZES = (500, 640, 800, 1000)


def measure_map(title: str, split: Split, tile: int | None = None) -> None:
    detector = keras_yolo.Detector("voc", score=presets.EVALUATION_SCORE, tile=tile)
    start_time = time.perf_counter()
    results = detector([sample.source for sample in split.samples])
    seconds = time.perf_counter() - start_time
    results = [detections.with_classes(split.class_names) for detections in results]
    mean_ap = scoring.compute_map(split, results, "voc12", matching.match(split, results)).mean
    print_result(title, f"mAP50 {mean_ap:.3f}, {seconds:.1f} s")


def run(bench: Bench) -> None:
    data = bench.data / "voc2007"
    split = keras_yolo.open_dataset(data).split("val")
    sheets = inputs.build_sheets(split, Path("voc-sheets"), 5, 5)
    measure_map("single images", split)
    measure_map("sheets, no tiles", sheets)
    for tile in TILE_SIZES:
        measure_map(f"sheets, tiles of {tile}", sheets, tile)
    for tile in (1000, 250, 125):
        options = ("--weights", "voc", "--tile", tile, "--json")
        print_result(
            f"predict on one sheet, tiles of {tile}",
            run_cli("predict", sheets.samples[0].source, *options),
        )
