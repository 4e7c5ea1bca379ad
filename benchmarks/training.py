"""Training throughput, against YOLO11n, and the input pipeline alone."""

import csv
import statistics
import tempfile
from collections import deque
from pathlib import Path

import keras_yolo
from benchmarks import inputs
from benchmarks.bench import Bench, print_result, run_cli
from benchmarks.peer import measure_median_seconds


def run(bench: Bench) -> None:
    voc, splits = bench.data / "voc2007", {"train": "train", "val": "val"}
    small, large = (
        inputs.convert_to_yolo(voc, splits, size, 64) for size in ((500, 375), (4000, 3000))
    )
    speed = _print_throughput("training at 448", _time_epochs(small))
    print_result(
        "on 12-megapixel images",
        f"{_print_throughput('  their epochs', _time_epochs(large)) / speed:.0%} of that",
    )
    if bench.peers:
        peer = _print_throughput(
            "YOLO11n at 448", bench.call_peer("train", "yolo11n.yaml", small, 4)
        )
        print_result("ratio", f"{speed / peer:.2f}x")

    from keras_yolo.training import Pipeline

    batches = Pipeline(keras_yolo.open_dataset(voc).split("train")).dataset()
    for epoch in ("first epoch", "later epochs"):
        print_result(
            f"the pipeline, {epoch}",
            f"{4000 / measure_median_seconds(lambda: deque(batches, 0)):.0f} images/s",
        )


def _time_epochs(data: Path) -> list[float]:
    """Seconds for each epoch after the first, without its validation."""
    with tempfile.TemporaryDirectory() as out:
        run_cli("train", "--data", data, "--epochs", 6, "--out", out)
        rows = csv.DictReader(Path(out, "history.csv").read_text().splitlines())
        return [float(row["seconds"]) for row in rows][1:]


def _print_throughput(title: str, seconds: list[float]) -> float:
    speeds = sorted(64 / epoch_seconds for epoch_seconds in seconds)
    print_result(
        title,
        f"{statistics.median(speeds):.1f} images/s ({speeds[0]:.1f} to {speeds[-1]:.1f})",
    )
    return statistics.median(speeds)
