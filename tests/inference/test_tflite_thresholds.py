"""Replacing the thresholds of an exported file, on a graph that is only NMS of constant boxes."""

import json
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from builders import write_image

from keras_yolo.inference.runtimes.base import DESCRIPTION_FILE, Description
from keras_yolo.input_size import InputSize

BOXES = [[0, 0, 1, 1], [0, 0, 1, 0.6], [0, 0.6, 1, 1]]  # IoU with the first: 0.6 and 0.4


@pytest.fixture(autouse=True)
def _mock_runtime():
    """Use the real runtimes."""


def write_model(path):
    types = {"f": schema.TensorType.FLOAT32, "i": schema.TensorType.INT32}
    buffers, tensors = [schema.BufferT()], []

    def add_constant(value, dtype):
        array = np.array(value, dtype)
        buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return add_tensor(array.shape, types[dtype], len(buffers) - 1)

    def add_tensor(shape, tensor_type, buffer_index=0):
        tensors.append(schema.TensorT(list(shape), tensor_type, buffer_index, f"{len(tensors)}"))
        return len(tensors) - 1

    image = add_tensor((1, 64, 64, 3), schema.TensorType.UINT8)
    scores = [0.9, 0.8, 0.7]
    nms_inputs = list(map(add_constant, (BOXES, scores, 3, 0.5, 0.25), "ffiff", strict=True))
    indices, scalar_count, count = (add_tensor(shape, types["i"]) for shape in ([3], [], [1]))
    outputs = {"boxes": add_constant([BOXES], "f"), "scores": add_constant([scores], "f")}
    outputs |= {"classes": add_constant([[0] * 3], "i"), "count": count}
    operators = [
        schema.OperatorT(0, nms_inputs, [indices, scalar_count]),
        schema.OperatorT(1, [scalar_count, add_constant([1], "i")], [count]),
    ]
    opcodes = (schema.BuiltinOperator.NON_MAX_SUPPRESSION_V4, schema.BuiltinOperator.RESHAPE)
    signature = schema.SignatureDefT(
        [schema.TensorMapT("image", image)],
        [schema.TensorMapT(*item) for item in outputs.items()],
        "serving_default",
    )
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(code, builtinCode=code) for code in opcodes],
        subgraphs=[schema.SubGraphT(tensors, [image], list(outputs.values()), operators)],
        buffers=buffers,
        signatureDefs=[signature],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    with zipfile.ZipFile(path, "a") as archive:
        description = Description(["a"], InputSize(64, 64), 0.25, 0.5, 3)
        archive.writestr(DESCRIPTION_FILE, description.to_json())


@pytest.mark.parametrize(
    ("flags", "expected_count"),
    [("", 2), ("--overlap 0.7", 3), ("--overlap 0.3", 1), ("--overlap 0.7 --score 0.75", 2)],
)
def test_flags_replace_the_thresholds_in_the_graph(flags, expected_count, cli, tmp_path):
    write_model(tmp_path / "model.tflite")
    arguments = (write_image("a.png"), "--weights", "model.tflite", "--json", *flags.split())
    assert len(json.loads(cli("predict", *arguments)[1])["detections"]) == expected_count
