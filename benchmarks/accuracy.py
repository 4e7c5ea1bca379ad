"""What a training with no flags reaches on small datasets, and how soon, against YOLO11n."""

import json
import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.bench import Bench, print_result, run_cli
from keras_yolo.runs import Run

PEER_SECONDS = 300
REPORTED_SPLITS = {"construction-safety": "test", "road-signs": "val", "hit-uav": "test"}


def run(bench: Bench) -> None:
    datasets = {bench.data / name: "test" for name in ("bccd", "chess-yolo")}
    if bench.large_data:
        datasets |= {bench.large_data / name: split for name, split in REPORTED_SPLITS.items()}
    for data, split in datasets.items():
        name, directory = data.name, Path(f"{data.name}-run")
        shutil.rmtree(directory, ignore_errors=True)
        print_result(f"training on {name}", run_cli("train", "--data", data, "--out", directory))
        export = run_cli("export", "--weights", directory, "--tflite", "--quantize", "int8")
        print_result("  export", f"{export}; {export.output.strip()}")
        for weights in (Run(directory).best, directory / "model.tflite"):
            scores = _evaluate(data, split, "--weights", weights)
            print_result(f"  {weights.name} on {split}", _format_scores(scores))
        if bench.peers and data.parent == bench.data:
            _compare_with_peer(bench, data, directory)


def _compare_with_peer(bench: Bench, data: Path, directory: Path) -> None:
    config = inputs.convert_to_yolo(data, {split: split for split in ("train", "val", "test")})
    results = bench.call_peer("train_for", "yolo11n.yaml", config, PEER_SECONDS)
    scores = {split: _evaluate(data, split, "--results", path) for split, path in results.items()}
    for split, split_scores in scores.items():
        print_result(f"  YOLO11n on {split}", _format_scores(split_scores))
    peer_map = scores["val"]["mAP"]
    # TensorBoard's clock counts start-up and validation too, which the history's does not.
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    start_time = Run(directory).settings_file.stat().st_mtime
    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    reached = [e for e in events.Scalars("val_mAP") if e.value >= peer_map]
    print_result(
        "  ours reaches that on val",
        f"{reached[0].wall_time - start_time:.0f} s" if reached else "never",
    )


def _evaluate(data: Path, split: str, *source: object) -> dict:
    return json.loads(
        run_cli("evaluate", "--data", data, "--split", split, "--json", *source).output
    )


def _format_scores(scores: dict) -> str:
    lowest = min((ap, name) for name, ap in scores["AP"].items() if ap is not None)
    return f"mAP {scores['mAP']:.4f}, lowest {lowest[1]} {lowest[0]:.3f}"
