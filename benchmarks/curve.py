"""Accuracy against latency by input size, for the bundled models in int8 and for YOLO11n."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import keras_yolo
from benchmarks.bench import Bench, create_timer, format_range, measure_rounds, print_result
from keras_yolo import images, presets
from keras_yolo.evaluation import scoring
from keras_yolo.inference.runtimes.base import build_detections, split_by_image
from keras_yolo.records import Detections, Split

SIZES = (224, 320, 448, 544, 640)
LITERT, OPENVINO = "keras_yolo in LiteRT, with NMS", "keras_yolo in OpenVINO, with NMS"
PEER = "YOLO11n in OpenVINO, without NMS"
PLOT_FILE = "curve.png"
type Key = tuple[str, int]  # the model and its input size


@dataclass(frozen=True)
class Task:
    weights: str
    metric: str
    label: str
    peer_scores: dict[int, float]  # recorded from its COCO weights in float, on the same images


VOC = Task("voc", "voc07", "mAP of voc on VOC 2007 test", {224: 65.4, 320: 73.9, 448: 79.4})
COCO = Task("coco", "coco", "AP of coco on COCO", {224: 20.8, 320: 28.7, 448: 34.1})


def run(bench: Bench) -> None:
    if not (bench.peers and bench.large_data):
        return print_result("skipped", "it needs --peers and --large-data")
    voc, coco = (
        keras_yolo.open_dataset(bench.large_data / name).split("test")
        for name in ("voc2007-test", "coco")
    )
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    splits = [replace(voc, samples=voc.samples[::3]), coco]
    for task, split, axes in zip((VOC, COCO), splits, figure.subplots(1, 2), strict=True):
        print_result("task", task.label)
        split = split.with_classes(keras_yolo.Detector(task.weights).class_names)
        milliseconds, scores = _measure_points(bench, task, split)
        for key in sorted(milliseconds):
            print_result("{}, {}".format(*key), _format_point(key, task, milliseconds, scores))
        _plot_curves(axes, milliseconds, scores)
        axes.set(xlabel="Latency of one image in int8 (ms)", ylabel=task.label, xlim=0)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    figure.savefig(PLOT_FILE, dpi=100)
    print_result("plot", Path(PLOT_FILE).absolute())


def _measure_points(
    bench: Bench, task: Task, split: Split
) -> tuple[dict[Key, np.ndarray], dict[Key, float]]:
    """Return the milliseconds of each round, and the scores."""
    timers, scores = {}, {(PEER, size): score for size, score in task.peer_scores.items()}
    for size in SIZES:
        export = partial(bench.export_int8, task.weights, size)
        tflite_path = export("tflite")
        detector = keras_yolo.Detector(tflite_path, score=presets.EVALUATION_SCORE)
        for runtime, detections in {
            LITERT: detector([x.source for x in split.samples]),
            OPENVINO: _detect_in_openvino(bench, export("onnx"), split, size),
        }.items():
            scores[runtime, size] = 100 * scoring.compute_map(split, detections, task.metric).mean

        image = images.load_resized(split.samples[0].source, size)
        np.save(image_path := f"image-{size}.npy", image.pixels)
        [peer] = bench.export_peers(80, size, ["yolo11n"], ["openvino-int8"])
        time_file = partial(bench.call_peer, "time_network")
        timers[LITERT, size] = create_timer(partial(keras_yolo.Detector(tflite_path), image), 20)
        timers[OPENVINO, size] = partial(time_file, f"{export('onnx')} in OpenVINO", 20, image_path)
        timers[PEER, size] = partial(time_file, peer, 20)
    return {key: 1000 * values for key, values in measure_rounds(timers, 7).items()}, scores


def _detect_in_openvino(bench: Bench, path: Path, split: Split, size: int) -> list[Detections]:
    np.save("pixels.npy", [images.load_resized(x.source, size).pixels for x in split.samples])
    _copy_with_evaluation_score(path, "scoring.onnx")
    bench.call_peer("detect_in_openvino", "scoring.onnx", "pixels.npy", "outputs.npz")
    Path("pixels.npy").unlink()
    all_outputs = split_by_image(dict(np.load("outputs.npz")), len(split))
    return [
        build_detections(outputs, sample.size, split.class_names)
        for outputs, sample in zip(all_outputs, split.samples, strict=True)
    ]


def _copy_with_evaluation_score(source: Path, target: str) -> None:
    proto = onnx.load(source)
    [threshold] = (each for each in proto.graph.initializer if each.name == "score_threshold")
    value = np.array([presets.EVALUATION_SCORE], np.float32)
    threshold.CopyFrom(onnx.numpy_helper.from_array(value, threshold.name))
    onnx.save(proto, target)


def _format_point(
    key: Key, task: Task, milliseconds: dict[Key, np.ndarray], scores: dict[Key, float]
) -> str:
    """Between the peer's recorded sizes, its log latency is interpolated linearly in mAP."""
    (model, size), own = key, milliseconds[key]
    parts = [format_range(own, " ms"), *([f"mAP {scores[key]:.1f}"] if key in scores else [])]
    if model != PEER:
        parts.append(f"at equal size {format_range(milliseconds[PEER, size] / own, 'x')}")
        rounds = np.log([milliseconds[PEER, each] for each in task.peer_scores]).T
        peer = np.exp(
            [np.interp(scores[key], [*task.peer_scores.values()], x, np.nan) for x in rounds]
        )
        if scores[key] <= max(task.peer_scores.values()) and not np.isnan(peer).any():
            parts.append(f"at equal mAP {format_range(peer / own, 'x')}")
    return ", ".join(parts)


def _plot_curves(axes: Axes, milliseconds: dict[Key, np.ndarray], scores: dict[Key, float]) -> None:
    for model, label_offset in {OPENVINO: (-22, 4), LITERT: (4, -12), PEER: (4, -12)}.items():
        keys = [key for key in scores if key[0] == model]
        minima, medians, maxima = np.quantile([milliseconds[key] for key in keys], (0, 0.5, 1), 1)
        errors = (medians - minima, maxima - medians)
        values = [scores[key] for key in keys]
        line, *_ = axes.errorbar(medians, values, xerr=errors, marker="o", label=model)
        style = {"textcoords": "offset points", "color": line.get_color(), "fontsize": 8}
        for (_, size), point in zip(keys, zip(medians, values, strict=True), strict=True):
            axes.annotate(size, point, label_offset, **style)
    axes.grid(alpha=0.3)
