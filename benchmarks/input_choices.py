"""Whether the tiles and the input shape that training chooses score better, on sheets of BCCD."""

import json
import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.bench import Bench, print_result, run_cli
from keras_yolo.runs import Run

# The columns and rows of a sheet, and the options of the training.
CASES = (
    (5, 5, ()),
    (3, 1, ("--epochs", 25)),
    (3, 1, ("--epochs", 25, "--size", 448)),
)


def run(bench: Bench) -> None:
    for index, (column_count, row_count, options) in enumerate(CASES):
        data = inputs.convert_to_sheets(bench.data / "bccd", column_count, row_count)
        directory = Path(f"sheets-run-{index}")
        shutil.rmtree(directory, ignore_errors=True)
        training = run_cli("train", "--data", data, "--out", directory, *options)
        resolved = Run(directory).read_settings().options
        print_result(f"{data} at size {resolved.size}, tile {resolved.tile}", training)
        for split in ("val", "test"):
            evaluation = run_cli("evaluate", "--weights", directory, "--split", split, "--json")
            print_result(f"  {split}", json.loads(evaluation.output)["overall"])
