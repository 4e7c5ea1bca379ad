"""Time and peak memory of single features, each on a small and a large input."""

import shutil
import sys
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from PIL import Image

import keras_yolo
from benchmarks import inputs
from benchmarks.bench import Bench, print_result, run_cli, run_process
from benchmarks.data import INDEX
from benchmarks.peer import measure_median_seconds
from keras_yolo import presets
from keras_yolo.evaluation.metrics import compute_metrics

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the writers of label files
import builders
import label_files

FIRST_STEP = """
import os, sys, keras_yolo, keras_yolo.training, keras
stop = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: os._exit(0))
keras_yolo.train(sys.argv[1], callbacks=[stop])
"""
STREAM = """
import sys, keras_yolo
print(sum(1 for _ in keras_yolo.Detector().stream_video(sys.argv[1])))
"""


def run(bench: Bench) -> None:
    image_paths = sorted((bench.data / "voc2007/JPEGImages").iterdir())
    for image_count in (100, 10_000):
        _measure_readers(image_count)
    _measure_tiles(image_paths[0])
    _measure_streams(inputs.write_video(image_paths[:10]))
    _measure_metrics(bench.data / "voc2007")
    for name in ("bccd", "voc2007"):
        result = run_process(sys.executable, "-c", FIRST_STEP, bench.data / name)
        print_result(f"to the end of the first training step on {name}", result)
    for name, options in {
        "ONNX export at 224": ("--onnx", "--size", 224),
        "ONNX export at 640": ("--onnx", "--size", 640),
        "TFLite and SavedModel export": (),
        "int8 export": ("--tflite", "--data", bench.data / "voc2007"),
    }.items():
        print_result(name, run_cli("export", "--weights", "voc", *options, "--out", "export"))


def _measure_readers(image_count: int) -> None:
    """The images are tiny, so the time is that of the labels: 10 boxes for each image."""
    objects = [("cat", x, 20, x + 30, 60) for x in range(0, 50, 5)]
    by_image = {f"{index}.jpg": objects for index in range(image_count)}
    formats = {
        name: {f"labels{suffix}": format_document(by_image)}
        for name, (suffix, format_document) in label_files.DOCUMENT_FORMATS.items()
    }
    formats["LabelMe JSON"] = {
        name.replace(".jpg", ".json"): label_files.format_labelme_boxes(objects, name)
        for name in by_image
    }
    shutil.rmtree(root := Path("readers"), ignore_errors=True)
    for name in by_image:
        builders.write_image(root / name)
    for format_name, files in formats.items():
        paths = [builders.write_file(root / name, content) for name, content in files.items()]
        result = run_process(sys.executable, "-c", INDEX, root)
        print_result(f"{format_name}, {result.output.strip()} images", result)
        for path in paths:
            path.unlink()


def _measure_tiles(image_path: Path) -> None:
    for size in ((1920, 1080), (8000, 6000)):
        Image.open(image_path).resize(size).save("large.jpg")
        result = run_cli("predict", "large.jpg", "--weights", "voc", "--tile", 640, "--json")
        print_result("predict {}x{} in tiles of 640".format(*size), result)


def _measure_streams(video_path: Path) -> None:
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        stream_path = inputs.convert_to_transport_stream(video_path)
        for source in (stream_path, f"http://127.0.0.1:{server.server_port}/{stream_path}"):
            result = run_process(sys.executable, "-c", STREAM, source)
            print_result(f"stream_video of {source}, {result.output.strip()} frames", result)
        server.shutdown()


def _measure_metrics(data: Path) -> None:
    split = keras_yolo.open_dataset(data).split("val")
    detector = keras_yolo.Detector("voc", score=presets.EVALUATION_SCORE)
    results = detector([sample.source for sample in split.samples])
    detections = [each.with_classes(split.class_names) for each in results]
    for repeat_count in (1, 10):
        repeated = replace(split, samples=split.samples * repeat_count)
        compute = partial(compute_metrics, repeated, detections * repeat_count)
        print_result(
            f"mAP50-95 of {len(repeated)} images", f"{measure_median_seconds(compute):.2f} s"
        )
