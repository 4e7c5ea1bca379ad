"""python -m benchmarks [SECTION...] [--peers PYTHON] [--large-data DIRECTORY]"""

import argparse
import os
from importlib import import_module
from pathlib import Path

from benchmarks.bench import Bench

SECTIONS = (
    "curve",
    "inference",
    "runtimes",
    "features",
    "paper_nets",
    "training",
    "accuracy",
    "limitations",
    "tiles",
    "input_choices",
    "data",
    "endurance",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
parser.add_argument("--peers", type=Path, help="a Python with requirements-peers.txt installed")
parser.add_argument(
    "--data", type=Path, default=os.environ.get("KERAS_YOLO_DATA", "../shared/data")
)
parser.add_argument("--large-data", type=Path, help="the sets that docs/benchmarks.md lists")
parser.add_argument("--work", type=Path, default="runs/benchmarks", help="keeps exported models")
options = parser.parse_args()

options.work.mkdir(parents=True, exist_ok=True)
bench = Bench(*(x and x.absolute() for x in (options.data, options.peers, options.large_data)))
os.chdir(options.work)
for section in options.sections or SECTIONS:
    print(f"\n{section}", flush=True)
    import_module(f"benchmarks.{section}").run(bench)
