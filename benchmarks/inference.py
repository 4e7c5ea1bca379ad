"""The bundled model through each interface, against YOLO26n and YOLO11n."""

import json
from collections import deque
from functools import partial

import numpy as np

import keras_yolo
from benchmarks import inputs
from benchmarks.bench import (
    OFFLINE,
    Bench,
    compare_timings,
    create_timer,
    print_result,
    run_cli,
    run_process,
)
from keras_yolo import images, presets

BUNDLED = "voc"  # The peers have 20 classes too.
KERAS_FILE = presets.BUNDLED_DIRECTORY / f"{BUNDLED}.keras"


def run(bench: Bench) -> None:
    voc = bench.data / "voc2007"
    config = inputs.convert_to_yolo(voc, {"train": "val", "val": "val"})
    image_paths = sorted((config.parent / "val/images").iterdir())
    files = {"LiteRT": BUNDLED, "ONNX Runtime": bench.export_int8(BUNDLED, 448, "onnx")}
    detectors = {name: keras_yolo.Detector(file) for name, file in files.items()}
    models = bench.export_peers(20, runtimes=["openvino-int8", "onnx"])

    resized = images.load_resized(image_paths[0], 448)
    fastest = compare_timings(
        "a JPEG to boxes",
        {name: create_timer(partial(x, image_paths[0]), 50) for name, x in detectors.items()},
        bench.create_peer_timers("predict", models, image_paths[0], 20),
    )
    best = [fastest] if fastest else []
    compare_timings(
        "500 images",
        {name: create_timer(partial(x, image_paths)) for name, x in detectors.items()},
        bench.create_peer_timers("predict", best, image_paths[0].parent, 1),
        3,
    )
    video_path = inputs.write_video(image_paths[:10])

    def read_video(detector: keras_yolo.Detector) -> None:
        deque(detector.stream_video(video_path), 0)

    compare_timings(
        "300 frames of 720p",
        {name: create_timer(partial(read_video, x)) for name, x in detectors.items()},
        bench.create_peer_timers("predict", best, video_path, 1),
        3,
    )

    def create_peer_process_timers(call: str) -> dict:
        program = f"from ultralytics import YOLO; YOLO({fastest!r}, task='detect').{call}"
        return {
            name: lambda: run_process(*OFFLINE, bench.peers, "-c", program).seconds for name in best
        }

    cold = partial(run_cli, "predict", image_paths[0], "--weights", BUNDLED, "--json")
    compare_timings(
        "a cold process",
        lambda: cold().seconds,
        create_peer_process_timers(f"predict({str(image_paths[0])!r}, imgsz=448)"),
        3,
    )
    evaluate = partial(
        run_cli, "evaluate", "--data", config, "--metric", "voc07", "--json", "--weights"
    )
    validation = create_peer_process_timers(f"val(data={str(config)!r}, imgsz=448, plots=False)")
    compare_timings("evaluate.py on 500 images", lambda: evaluate(BUNDLED).seconds, validation, 2)
    for weights in (BUNDLED, KERAS_FILE):
        result = run_cli(
            "evaluate", "--data", voc, "--metric", "voc07", "--json", "--weights", weights
        )
        print_result(f"evaluate {weights}", f"mAP {json.loads(result.output)['mAP']:.4f}, {result}")
    for source in (image_paths[0], image_paths[0].parent, video_path):
        print_result(
            f"predict {source.name}, drawn", run_cli("predict", source, "--weights", BUNDLED)
        )
    print_result(
        "predict with the Keras file",
        run_cli("predict", image_paths[0], "--weights", KERAS_FILE, "--json"),
    )
    compare_timings("--help", lambda: run_cli("train", "--help").seconds, {})
    compare_timings(
        "an invalid argument", lambda: run_cli("train", "--model", "x", status=2).seconds, {}
    )

    scenes = {
        "empty": np.zeros((448, 448, 3), np.uint8),
        "crowded": np.tile(resized.pixels[::4, ::4], (4, 4, 1)),
    }
    eager = keras_yolo.Detector(BUNDLED, score=0.001)
    for name, scene in scenes.items():
        compare_timings(
            f"{name} scene, {len(eager(scene))} boxes from 0.001",
            create_timer(partial(eager, scene), 50),
            {},
        )
    _measure_keras_predict(resized.pixels)


def _measure_keras_predict(pixels: np.ndarray) -> None:
    model = keras_yolo.load_model("voc")
    import tensorflow as tf

    graph = tf.function(model, autograph=False)
    for count, repeats in ((1, 15), (32, 1)):
        batch = np.stack([pixels] * count)
        graph_timers = {"tf.function": create_timer(partial(graph, batch), repeats)}
        compare_timings(
            f"model.predict on {count}",
            create_timer(partial(model.predict, batch), repeats),
            graph_timers,
        )
