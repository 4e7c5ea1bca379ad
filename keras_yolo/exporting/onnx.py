"""Converting a detector to an ONNX file of standard operators."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from keras_yolo.console import suppress_stderr
from keras_yolo.exporting.folding import fold_model
from keras_yolo.exporting.tflite.exporter import ImageLoader, build_graph
from keras_yolo.exporting.tflite.flatbuffer import OUTPUT_ORDER
from keras_yolo.inference.runtimes import onnx as runtime
from keras_yolo.inference.runtimes.base import (
    DESCRIPTION_FILE,
    Description,
    compute_checksum,
    describe_model,
)
from keras_yolo.models import DetectionModel

FILE_NAME = "model.onnx"
QUANTIZATIONS: tuple[str, ...] = ("none", "int8")
_OPSET = 17
_THRESHOLD_INPUTS = {"overlap": 3, "score_threshold": 4}  # of NonMaxSuppression


def require_own_export(path: Path) -> None:
    """Raise an error unless the file at `path` has a keras_yolo description."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise ValueError(str(error)) from error
    Description.parse({entry.key: entry.value for entry in proto.metadata_props}[DESCRIPTION_FILE])


def write(
    model: DetectionModel, path: Path, mode: str, with_nms: bool, load_images: ImageLoader = list
) -> None:
    """Write a detector as an ONNX file.

    Args:
        model: The detector.
        path: The output file.
        mode: One of `QUANTIZATIONS`.
        with_nms: Whether the file includes NMS.
        load_images: Yields the calibration images. Only int8 calls it.
    """
    # By default each optimizer pass first copies the graph with all its weights.
    environment = mock.patch.dict(os.environ, TF2ONNX_CATCH_ERRORS="false")
    with environment, suppress_stderr(), warnings.catch_warnings(action="ignore"):
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.ERROR)
        if mode == "int8":
            from keras_yolo.exporting.onnx_int8 import convert_graph

            proto = convert_graph(build_graph(model, mode, with_nms, load_images), _OPSET)
        else:
            specs = [tf.TensorSpec((1, *model.size, 3), tf.uint8, "image")]
            folded = fold_model(model)
            detect = tf.function(
                lambda image: folded.serve(image, with_nms=with_nms), specs, autograph=False
            )
            proto, _ = tf2onnx.convert.from_function(detect, specs, opset=_OPSET)
    # The converter declares the ai.onnx.ml domain too, which no operator uses.
    del proto.opset_import[1:]
    proto.graph.output.sort(key=lambda output: OUTPUT_ORDER.index(output.name))
    for node in proto.graph.node:
        if node.op_type == "Resize":
            _replace_deprecated_mode(node)
        elif node.op_type == "NonMaxSuppression":
            _name_thresholds(proto.graph, node, model)
    _remove_unused_initializers(proto.graph)
    description = describe_model(model, nms=with_nms, quantization=mode)
    proto.metadata_props.add(key=DESCRIPTION_FILE, value=description.to_json())
    proto.metadata_props.add(key=runtime.CHECKSUM_KEY, value="0" * runtime.CHECKSUM_LENGTH)
    body = memoryview(proto.SerializeToString())[: -runtime.CHECKSUM_LENGTH]
    with path.open("wb") as file:
        file.writelines([body, compute_checksum(body)])


def _replace_deprecated_mode(resize: Any) -> None:
    """Opset 13 dropped the converter's mode. This one selects the same pixels for any scale."""
    attributes = {attribute.name: attribute for attribute in resize.attribute}
    if attributes["coordinate_transformation_mode"].s == b"tf_half_pixel_for_nn":
        attributes["coordinate_transformation_mode"].s = b"half_pixel"
        attributes["nearest_mode"].s = b"round_prefer_ceil"


def _name_thresholds(graph: Any, nms: Any, model: DetectionModel) -> None:
    """Give each threshold an initializer of its own, which a runtime can replace by name."""
    from onnx import numpy_helper

    for name, input_index in _THRESHOLD_INPUTS.items():
        value = np.array([model.thresholds[name]], np.float32)
        existing = (each for each in graph.initializer if each.name == name)  # from TFLite
        initializer = next(existing, None) or graph.initializer.add()
        initializer.CopyFrom(numpy_helper.from_array(value, name))
        nms.input[input_index] = name


def _remove_unused_initializers(graph: Any) -> None:
    used_names = {name for node in graph.node for name in node.input}
    for initializer in [each for each in graph.initializer if each.name not in used_names]:
        graph.initializer.remove(initializer)
