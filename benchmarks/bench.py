"""Timing, here and in the peers' process, and printing the figures."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.peer import measure_median_seconds
from keras_yolo import weights_file

OFFLINE = ("unshare", "--net", "--map-root-user")  # The peers report their usage to their makers.
PEER_SCRIPT = Path(__file__).absolute().with_name("peer.py")
type Timer = Callable[[], float]  # measures once, in seconds


@dataclass
class Bench:
    data: Path
    peers: Path | None
    large_data: Path | None

    @cached_property
    def _peer(self) -> subprocess.Popen[str]:
        command = [*OFFLINE, str(self.peers), str(PEER_SCRIPT)]
        with open("peer.log", "w") as log:
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def call_peer(self, task: str, *arguments: object) -> Any:
        """Call a function of peer.py."""
        assert self._peer.stdin and self._peer.stdout
        print(json.dumps([task, *arguments], default=str), file=self._peer.stdin, flush=True)
        if not (response := self._peer.stdout.readline()):
            raise RuntimeError(f"The peer failed at {task}. See {Path('peer.log').absolute()}.")
        return json.loads(response)

    def export_peers(
        self,
        class_count: int,
        size: int = 448,
        names: Sequence[str] = ("yolo11n", "yolo26n"),
        runtimes: Sequence[str] = ("openvino-int8", "openvino", "onnx"),
    ) -> list[str]:
        """Export each of the peers `names` for each of `runtimes`, and return the paths."""
        if not self.peers:
            return []
        data = inputs.convert_to_yolo(self.data / "voc2007", {"train": "val", "val": "val"})
        return [
            self.call_peer("export_model", name, runtime, size, class_count, data)
            for name in names
            for runtime in runtimes
        ]

    def export_model(self, weights: object, out: str, *options: object) -> Path:
        """Export `weights` into the directory `out`, unless that exists.

        A bundled model calibrates on VOC, and a run on its own data.
        """
        if not Path(out).exists():
            data = ("--data", self.data / "voc2007") if weights in weights_file.BUNDLED else ()
            result = run_cli("export", "--weights", weights, *data, "--out", out, *options)
            print_result(f"export to {out}", f"{result}; {result.output.strip()}")
        return Path(out)

    def export_int8(self, weights: str | Path, size: int, suffix: str) -> Path:
        """Return the "tflite" or "onnx" file of a bundled model or a run."""
        options = (f"--{suffix}", "--quantize=int8", f"--size={size}")
        out = f"{weights}-{size}-{suffix}"
        return self.export_model(weights, out, *options) / f"model.{suffix}"

    def create_peer_timers(
        self, task: str, models: Sequence[str], *arguments: object
    ) -> dict[str, Timer]:
        return {model: partial(self.call_peer, task, model, *arguments) for model in models}


def create_timer(function: Callable[[], object], repeat_count: int = 1) -> Timer:
    return partial(measure_median_seconds, function, repeat_count)


def measure_rounds[Key](timers: dict[Key, Timer], round_count: int) -> dict[Key, np.ndarray]:
    """Interleave `timers` after a warm-up round, and return the seconds of each in each round."""
    rounds = [[timer() for timer in timers.values()] for _ in range(round_count + 1)][1:]
    return dict(zip(timers, np.transpose(rounds), strict=True))


def format_range(values: np.ndarray, unit: str) -> str:
    """Return the median of `values`, then their minimum and maximum."""
    return f"{np.median(values):.3g}{unit} ({values.min():.3g} to {values.max():.3g})"


def compare_timings(
    title: str, own: Timer | dict[str, Timer], peer_timers: dict[str, Timer], round_count: int = 5
) -> str | None:
    """Interleave the timers, print each ratio to the fastest peer, and return that peer."""
    own_timers = own if isinstance(own, dict) else {"ours": own}
    seconds = measure_rounds(own_timers | peer_timers, round_count)
    medians = {name: np.median(values) for name, values in seconds.items()}
    fastest = min(peer_timers, key=medians.__getitem__, default=None)
    line = ", ".join(f"{name} {median * 1000:.4g} ms" for name, median in medians.items())
    for name in own_timers if fastest else ():
        line += f"; {name} {format_range(seconds[fastest] / seconds[name], 'x')}"
    print_result(title, line)
    return fastest


def print_result(title: str, result: object) -> None:
    print(f"  {title}: {result}", flush=True)


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    gigabytes: float  # peak resident memory
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, peak {self.gigabytes:.2f} GB"


def run_process(*command: object, status: int = 0) -> ProcessResult:
    """Time a command. GNU time wraps it, or it would inherit this process's peak memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start_time = time.perf_counter()
        timed = ["time", "-q", "-f", "%M", "-o", peak.name, *map(str, command)]
        result = subprocess.run(timed, capture_output=True, text=True)
        seconds = time.perf_counter() - start_time
        if result.returncode != status:
            raise RuntimeError(result.stdout + result.stderr)
        return ProcessResult(seconds, int(peak.read()) * 1024 / 1e9, result.stdout)


def run_cli(*arguments: object, status: int = 0) -> ProcessResult:
    return run_process(sys.executable, "-m", "keras_yolo", *arguments, status=status)
