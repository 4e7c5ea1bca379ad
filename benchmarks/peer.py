"""Runs in the peers' environment: a JSON call on each line in, its result on each line out."""

import json
import os
import shutil
import statistics
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np

SIZE = 448
THREADS = os.process_cpu_count()


def measure_median_seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        work()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def export_model(name, runtime, size, class_count, data):
    """Export a peer with random weights, as its trained ones cannot be had offline."""
    suffix, options = {
        "openvino-int8": ("_openvino_model", {"format": "openvino", "int8": True, "data": data}),
        "openvino": ("_openvino_model", {"format": "openvino"}),
        "onnx": (".onnx", {"format": "onnx"}),
    }[runtime]
    path = f"{name}-{size}-{class_count}-{runtime}{suffix}"
    if not Path(path).exists():
        from ultralytics import YOLO
        from ultralytics.nn.tasks import DetectionModel

        model = YOLO(f"{name}.yaml")
        settings, model.model = model.model.args, DetectionModel(f"{name}.yaml", nc=class_count)
        model.model.args, model.model.task = settings, "detect"
        shutil.move(model.export(imgsz=size, fraction=0.02, **options), path)
    return path


def export_paper_net(name, layers):
    """The same layers as an ONNX file, in float, for OpenVINO and ONNX Runtime."""
    import torch

    if not Path(f"{name}.onnx").exists():
        net = torch.nn.Sequential(*(getattr(torch.nn, kind)(*options) for kind, *options in layers))
        torch.onnx.export(net, torch.zeros(1, 3, SIZE, SIZE), f"{name}.onnx", dynamo=False)
    return [f"{name}.onnx", f"{name}.onnx in OpenVINO"]


@cache
def _load_runtime(model, image_path):
    """Return a function that runs `model` on the array in `image_path`, or on a random one."""
    import openvino

    file = model.split()[0] if ".onnx" in model else next(Path(model).glob("*.xml"))
    graph = openvino.Core().read_model(file)
    image = np.load(image_path)[None] if image_path else np.random.rand(*graph.input().shape)
    image = image.astype(graph.input().element_type.to_dtype())
    if model.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return partial(session.run, None, {session.get_inputs()[0].name: image})
    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS}
    request = openvino.compile_model(graph, "CPU", options).create_infer_request()
    return partial(request.infer, image)


def detect_in_openvino(model, pixels_path, outputs_path):
    """Save the outputs of one of our ONNX files for each image in the array `pixels_path`."""
    import openvino

    compiled = openvino.compile_model(model, "CPU")
    results = [compiled(image[None]) for image in np.load(pixels_path, mmap_mode="c")]
    names = [output.any_name for output in compiled.outputs]
    np.savez(outputs_path, **{x: np.concatenate([each[x] for each in results]) for x in names})


def time_network(model, repeats, image_path=None):
    """The file alone: no resizing, and no NMS unless the file has it."""
    seconds = measure_median_seconds(_load_runtime(model, image_path), repeats)
    time.sleep(0.2)  # Its idle threads spin for a while, which would slow the next in turn.
    return seconds


@cache
def _load_model(model):
    from ultralytics import YOLO

    return YOLO(model, task="detect")


def predict(model, source, repeats):
    def work():
        for _ in _load_model(model).predict(source, imgsz=SIZE, stream=True, verbose=False):
            pass

    seconds = measure_median_seconds(work, repeats)
    time.sleep(0.2)
    return seconds


def _build_training_model(model):
    """On every core, as we are. By itself it leaves one idle."""
    import torch
    from ultralytics import YOLO

    peer = YOLO(model)
    peer.add_callback("on_train_epoch_start", lambda _: torch.set_num_threads(THREADS))
    return peer


def train(model, data, epochs):
    """Seconds for an epoch without its validation, after the first."""
    peer, timestamps = _build_training_model(model), []
    for event in ("on_train_epoch_start", "on_train_epoch_end"):
        peer.add_callback(event, lambda _: timestamps.append(time.perf_counter()))
    options = {"val": False, "plots": False, "pretrained": False, "close_mosaic": 0}
    peer.train(data=data, imgsz=SIZE, batch=16, epochs=epochs, project=os.getcwd(), **options)
    return np.diff(timestamps)[2::2].tolist()


def train_for(model, data, seconds):
    """Train with the peer's defaults for so long, and write its detections as COCO results."""
    peer, root = _build_training_model(model), Path(data).parent
    options = {"plots": False, "pretrained": False, "project": os.getcwd()}
    peer.train(data=data, imgsz=SIZE, batch=16, time=seconds / 3600, **options)
    paths = {}
    for split in ("val", "test"):
        records = [
            {"image_id": Path(result.path).stem, "bbox": [x, y, right - x, bottom - y]}
            | {
                "score": score,
                "category_id": class_index,
                "category_name": peer.names[int(class_index)],
            }
            for result in peer.predict(root / split / "images", imgsz=SIZE, conf=0.001, iou=0.5)
            for x, y, right, bottom, score, class_index in result.boxes.data.tolist()
        ]
        paths[split] = str(root / f"{split}.json")
        Path(paths[split]).write_text(json.dumps(records))
    return paths


if __name__ == "__main__":
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The peers print freely.
    for line in sys.stdin:
        task, *arguments = json.loads(line)
        print(json.dumps(globals()[task](*arguments)), file=responses, flush=True)
