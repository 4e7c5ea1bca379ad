"""The metadata and labels that MediaPipe's `ObjectDetector` looks for in a TFLite file.

LiteRT ships no bindings for this schema, so tables are written as {field id: value}. The ids are
those of MediaPipe's `metadata_schema.fbs`.
"""

import zipfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_yolo.exporting.tflite.flatbuffer import add_buffer, pack
from keras_yolo.inference.runtimes.base import DESCRIPTION_FILE, Description, compute_checksum
from keras_yolo.inference.runtimes.tflite import CHECKSUM_FILE, DECODER_FILE

LABEL_FILE = "labels.txt"
type Table = dict[int, Any]

_FEATURE, _IMAGE, _BOUNDING_BOX = map(np.uint8, (1, 2, 3))  # kinds of content
_RGB, _BOUNDARIES, _TENSOR_VALUE_LABELS = map(np.uint8, (1, 1, 3))


def write(
    model: schema.ModelT, description: Description, path: Path, decoder: schema.ModelT | None
) -> None:
    """Write `model` to `path` with metadata from `description`, and append its files as a zip.

    `decoder` is the model that turns the outputs of an integer `model` into boxes and scores.
    """
    if description.nms:  # MediaPipe would take the two raw outputs for an SSD's.
        builder = flatbuffers.Builder()
        builder.Finish(_add(builder, _model_metadata()), b"M001")
        entry = schema.MetadataT("TFLITE_METADATA", add_buffer(model, builder.Output()))
        model.metadata = [*(model.metadata or ()), entry]
    content = pack(model)
    path.write_bytes(content)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_STORED) as packed:
        packed.writestr(zipfile.ZipInfo(LABEL_FILE), "\n".join(description.class_names) + "\n")
        packed.writestr(zipfile.ZipInfo(DESCRIPTION_FILE), description.to_json())
        packed.writestr(zipfile.ZipInfo(CHECKSUM_FILE), compute_checksum(content))
        if decoder:
            packed.writestr(zipfile.ZipInfo(DECODER_FILE), pack(decoder))


def _model_metadata() -> Table:
    def tensor(name: str, kind: np.uint8, properties: Table, ranged: bool = True) -> Table:
        values_axis = {2: {0: np.int32(2), 1: np.int32(2)}} if ranged else {}
        return {0: name, 3: {0: kind, 1: properties, **values_axis}}

    left_top_right_bottom = np.arange(4, dtype=np.uint32)
    image = tensor("image", _IMAGE, {0: _RGB}, ranged=False)
    outputs = [
        tensor("location", _BOUNDING_BOX, {0: left_top_right_bottom, 1: _BOUNDARIES}),
        tensor("category", _FEATURE, {}) | {6: [{0: LABEL_FILE, 2: _TENSOR_VALUE_LABELS}]},
        tensor("score", _FEATURE, {}),
        tensor("number of detections", _FEATURE, {}, ranged=False),
    ]
    return {0: "keras_yolo detector", 3: [{2: [image], 3: outputs}], 7: "1.0.0"}


def _add(builder: flatbuffers.Builder, value: Any) -> int:
    """Write a string, an array, a list of tables or a table, and return its offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_add(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {id: _add(builder, v) for id, v in value.items() if not isinstance(v, np.generic)}
    builder.StartObject(max(value, default=-1) + 1)
    for id, field in value.items():
        if id in children:
            builder.PrependUOffsetTRelativeSlot(id, children[id], 0)
        elif isinstance(field, np.uint8):
            builder.PrependUint8Slot(id, int(field), 0)
        else:
            builder.PrependInt32Slot(id, int(field), 0)
    return builder.EndObject()
