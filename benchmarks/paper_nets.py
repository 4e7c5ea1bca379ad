"""The paper's table of FPS. Each net trains for a few steps: speed is the same."""

import re
from functools import partial
from pathlib import Path

import numpy as np

import keras_yolo
from benchmarks import inputs
from benchmarks.bench import Bench, compare_timings, create_timer, print_result, run_cli

PAPER_NETS = ("fast-yolo", "yolo")
NETS = (*PAPER_NETS, "yolo-resnet", "yolo-vgg16")


def run(bench: Bench) -> None:
    pixels = np.random.default_rng(0).integers(256, size=(448, 448, 3), dtype=np.uint8)
    for name in NETS:
        directory, peer_timers = _train_briefly(bench, name), {}
        files = {"LiteRT": bench.export_int8(directory, 448, "tflite")}
        if bench.peers and name in PAPER_NETS:
            files["ONNX Runtime"] = bench.export_int8(directory, 448, "onnx")
            peer_timers = bench.create_peer_timers(
                "time_network", bench.call_peer("export_paper_net", name, _describe_layers(name)), 5
            )
        own_timers = {
            runtime: create_timer(partial(keras_yolo.Detector(file), pixels), 5)
            for runtime, file in files.items()
        }
        compare_timings(f"{name} in int8", own_timers, peer_timers)


def _train_briefly(bench: Bench, name: str) -> Path:
    directory = Path(f"{name}-few-steps")
    if not directory.exists():
        data = inputs.convert_to_yolo(bench.data / "voc2007", {"train": "train"}, (448, 448), 16)
        options = ("--val-split", "train", "--epochs", 3, "--lr", 0.001, "--out", directory)
        result = run_cli("train", "--model", name, "--data", data, *options)
        losses = ", ".join(re.findall(r" loss: ([\d.]+)", result.output))
        print_result(f"training {name}", f"loss {losses}; {result}")
    return directory


def _describe_layers(name: str) -> list[tuple]:
    """The net as `torch.nn` classes and their arguments."""
    build = keras_yolo.build_network
    import keras

    with keras.StatelessScope(initialize_variables=False):
        network = build(name)
    described = {
        "Conv2D": lambda x: (
            "Conv2d",
            *x.kernel.shape[2:],
            x.kernel_size,
            x.strides,
            x.kernel_size[0] // 2,
        ),
        "Dense": lambda x: ("Linear", *x.kernel.shape),
        "LeakyReLU": lambda _: ("LeakyReLU", 0.1),
        "MaxPooling2D": lambda _: ("MaxPool2d", 2),
        "Flatten": lambda _: ("Flatten",),
    }
    return [described[type(x).__name__](x) for x in network.layers if type(x).__name__ in described]
