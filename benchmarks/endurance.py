"""A run that is killed twenty times, and memory over a hundred epochs."""

import csv
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.bench import Bench, print_result, run_cli

TRAIN = (sys.executable, "-m", "keras_yolo", "train")


def run(bench: Bench) -> None:
    # A background job ignores Ctrl-C, and would pass that on to the trainings.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    data = ("--data", str(bench.data / "chess-coco"))
    # A tiny net starts quickly and spends much of its time writing, where a kill can do harm.
    weights = str(bench.data / "darknet-golden/small-v0.2.weights")
    tiny = (*data, "--weights", weights, "--epochs", "500")
    for directory in ("killed", "long"):
        shutil.rmtree(directory, ignore_errors=True)
    generator, kill_count = random.Random(0), 0
    for _ in range(20):
        options = ("--resume",) if kill_count else tiny
        training = subprocess.Popen(
            [*TRAIN, *options, "--out", "killed"], stdout=subprocess.DEVNULL
        )
        _wait_for_epoch("killed", len(_read_epochs("killed")) + 1, training)
        time.sleep(generator.uniform(0, 0.7))
        training.send_signal(
            generator.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        )
        kill_count += training.wait(30) != 0
    run_cli("train", "--resume", "--out", "killed")
    print_result(
        f"killed {kill_count} times, each epoch is recorded once",
        _read_epochs("killed") == list(range(1, 501)),
    )

    training = subprocess.Popen(
        [*TRAIN, *data, "--epochs", "100", "--size", "224", "--out", "long"],
        stdout=subprocess.DEVNULL,
    )
    for epoch in (10, 40, 70, 98):
        _wait_for_epoch("long", epoch, training)
        pages = int(Path(f"/proc/{training.pid}/statm").read_text().split()[1])
        print_result(f"memory at epoch {epoch}", f"{pages * 4096 / 1e9:.2f} GB")
    training.wait()


def _read_epochs(directory: str) -> list[int]:
    history = Path(directory, "history.csv")
    lines = history.read_text().splitlines() if history.exists() else []
    return [int(row["epoch"]) for row in csv.DictReader(lines)]


def _wait_for_epoch(directory: str, epoch: int, training: subprocess.Popen) -> None:
    while len(_read_epochs(directory)) < epoch:
        if training.poll() is not None:
            raise RuntimeError(f"The training in {directory} ended early.")
        time.sleep(0.05)
