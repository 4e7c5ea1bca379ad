"""Converting a detector to a TFLite file of builtin ops."""

import contextlib
import gc
import io
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

# Its public wrapper, `QuantizationDebugger`, first calibrates and quantizes a second copy.
from tensorflow.lite.python.convert import mlir_quantize

from keras_yolo import presets
from keras_yolo.console import suppress_stderr
from keras_yolo.exporting.folding import fold_model
from keras_yolo.exporting.tflite import calibration, flatbuffer, int8_rewrites, metadata, partition
from keras_yolo.inference.runtimes.base import DESCRIPTION_FILE, Description, describe_model
from keras_yolo.models import DetectionModel

FILE_NAME = "model.tflite"
QUANTIZATIONS: tuple[str, ...] = presets.QUANTIZATIONS
type ImageLoader = Callable[[], Iterable[np.ndarray]]  # yields uint8 images at the input size
# Scores from 0.0003 to 0.98. Calibration would cap a level that its few images happen not to use.
_LOGIT_RANGE = np.array([[-8], [4]], np.float32)


def write(
    model: DetectionModel, path: Path, mode: str, with_nms: bool, load_images: ImageLoader
) -> None:
    """Write a detector as a TFLite file.

    Args:
        model: The detector.
        path: The output file.
        mode: One of `QUANTIZATIONS`.
        with_nms: Whether the file includes NMS.
        load_images: Yields the calibration images. Only int8 calls it.
    """
    graph = build_graph(model, mode, with_nms, load_images)
    decoder = None
    if mode == "int8" and with_nms:
        int8_rewrites.optimize_graph(graph)
    elif mode == "int8":
        layer_names = (*model.head.box_layers, *model.head.class_layers)
        graph, decoder = partition.split_decoder(graph, layer_names)
    metadata.write(graph, describe_model(model, nms=with_nms, quantization=mode), path, decoder)


def build_graph(
    model: DetectionModel, mode: str, with_nms: bool, load_images: ImageLoader
) -> schema.ModelT:
    """Return the graph of `write`, before its rewrites for LiteRT and without its metadata."""
    with suppress_stderr(), contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        content = _convert_model(model, mode, with_nms)
        if mode == "int8":
            logit_layers = model.head.class_layers if model.head.decodes_to_logits else ()
            # Each step replaces `content`, as one copy of the paper's network takes 1.1 GB.
            content, float_nodes = _calibrate_ranges(content, load_images, logit_layers)
            gc.collect()
            content = mlir_quantize(content, denylisted_nodes=float_nodes)
    graph = flatbuffer.unpack(content)
    flatbuffer.name_outputs(graph)
    flatbuffer.set_thresholds(graph, model.overlap, model.score_threshold)
    return graph


def require_own_export(path: Path) -> None:
    """Raise an error unless the file at `path` has a keras_yolo description."""
    with zipfile.ZipFile(path) as archive:
        Description.parse(archive.read(DESCRIPTION_FILE))


def _convert_model(model: DetectionModel, mode: str, with_nms: bool) -> bytes:
    """Return the flatbuffer of `model`. It is float32 if `mode` is int8."""
    model = fold_model(model)

    def detect(image: tf.Tensor) -> dict[str, tf.Tensor]:
        detections = model.serve(image, with_nms=with_nms)
        return {name: tf.cast(value, tf.float32) for name, value in detections.items()}

    spec = tf.TensorSpec((1, *model.size, 3), tf.uint8, "image")
    function = tf.function(detect, autograph=False).get_concrete_function(spec)
    owner = tf.Module()
    owner.weights = list(function.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], owner)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.exclude_conversion_metadata = True  # Adding it copies the weights three times.
    if mode in ("dynamic", "float16"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    return converter.convert()


def _calibrate_ranges(
    content: bytes, load_images: ImageLoader, logit_layers: tuple[str, ...]
) -> tuple[bytes, list[str]]:
    """Return the float model `content` with its ranges, and the names of the nodes to keep float.

    Those are decoding and NMS, where one int8 scale would ruin the scores.
    """

    def generate_batches() -> Iterator[np.ndarray]:
        for image in load_images():
            batch = image[None].copy()
            batch[0, 0, :2] = [[0], [255]]  # The input keeps its full range, however dim these are.
            yield batch

    calibrated = calibration.calibrate_model(content, generate_batches())
    tensors = calibrated.subgraphs[0].tensors
    for tensor in tensors:
        is_logits = any(name.encode() in tensor.name for name in logit_layers)
        if is_logits and tensor.quantization and tensor.quantization.min is not None:
            tensor.quantization.min, tensor.quantization.max = _LOGIT_RANGE
    _, postprocessing = flatbuffer.split_operators(calibrated)
    float_nodes = [tensors[index].name.decode() for op in postprocessing for index in op.outputs]
    return flatbuffer.pack(calibrated), float_nodes
