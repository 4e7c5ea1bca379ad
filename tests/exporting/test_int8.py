"""int8 export of a small network that has each kind of connection."""

import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from builders import PORTRAIT
from keras import layers
from PIL import Image

from keras_yolo import Detector
from keras_yolo.exporting.tflite import exporter, flatbuffer, int8_rewrites
from keras_yolo.inference.runtimes.keras_model import KerasRuntime
from keras_yolo.models import DetectionModel
from keras_yolo.models.heads import pyramid
from keras_yolo.models.layers import ConvNorm, Upsample

pytestmark = pytest.mark.xdist_group("int8")
SIZE, CLASS_COUNT = 64, 10
EDGE_TPU_OPS = {  # a part of its published list
    getattr(flatbuffer.Op, name)
    for name in (
        *("ADD", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "PAD"),
        *("QUANTIZE", "RESIZE_NEAREST_NEIGHBOR"),
    )
}
SOURCE_IMAGE = np.asarray(Image.open(PORTRAIT).resize((128, 128)))
IMAGES = [SOURCE_IMAGE[y : y + SIZE, x : x + SIZE].copy() for y in (0, 30, 60) for x in (0, 30, 60)]


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    image = keras.Input((SIZE, SIZE, 3))
    x = ConvNorm(8, 3, 2, name="stem")(image)
    x = ConvNorm(None, 3, 2, "linear", name="depthwise")(x)
    x = ConvNorm(8, 3, 2, name="stride_8")(x)
    levels = [x, ConvNorm(8, 3, 2)(x)]
    coarsest = ConvNorm(8, 3, 2)(levels[1])
    levels.append(layers.Concatenate()([coarsest, layers.MaxPooling2D(3, 1, "same")(coarsest)]))
    levels[0] = layers.Add()([x, Upsample()(ConvNorm(8, activation="linear")(levels[1]))])
    maps = []
    for level, name in zip(levels, pyramid.PyramidHead.class_layers, strict=True):
        maps += [layers.Conv2D(4, 1)(level), layers.Conv2D(CLASS_COUNT, 1, name=name)(level)]
    network = keras.Model(image, pyramid.Cells()(maps))
    for weight in network.weights:
        if weight.name in ("beta", "bias"):
            weight.assign(keras.random.normal(weight.shape, stddev=0.1))
    # The stem's channels differ 100-fold in range, and the next layer compensates.
    factors = np.logspace(-2, 0, 8)
    stem, depthwise = network.get_layer("stem"), network.get_layer("depthwise")
    stem.gamma.assign(factors / 32)
    stem.beta.assign(stem.beta * factors)
    depthwise.gamma.assign(1 / factors)
    class_names = list(map(str, range(CLASS_COUNT)))
    return DetectionModel(network, class_names, score_threshold=0.01, max_detections=5)


@pytest.fixture(scope="module")
def integer_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("integer") / "model.tflite"
    exporter.write(model, path, "int8", False, lambda: IMAGES)
    return path


def run_model(content):
    interpreter = Interpreter(model_content=content)
    runner = interpreter.get_signature_runner()
    outputs = [runner(image=image[None]) for image in IMAGES]
    return {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}


def test_rewrites_keep_outputs_and_select_candidates_in_int8(model, monkeypatch):
    optimize_graph = int8_rewrites.optimize_graph
    monkeypatch.setattr(int8_rewrites, "optimize_graph", lambda _: None)
    exporter.write(model, Path("plain.tflite"), "int8", True, lambda: IMAGES)
    plain = Path("plain.tflite").read_bytes()
    optimized = flatbuffer.unpack(plain)
    optimize_graph(optimized)
    expected = run_model(plain)
    assert expected["count"].min() == 5
    np.testing.assert_equal(run_model(flatbuffer.pack(optimized)), expected)

    graph = optimized.subgraphs[0]
    input_tensors = {
        flatbuffer.get_opcode(optimized, operator): graph.tensors[operator.inputs[0]]
        for operator in reversed(graph.operators)
    }
    assert input_tensors[flatbuffer.Op.REDUCE_MAX].type == schema.TensorType.INT8
    assert list(input_tensors[flatbuffer.Op.LOGISTIC].shape) == [50, CLASS_COUNT]
    assert input_tensors[flatbuffer.Op.CONV_2D].shape[3] == 6


def test_file_without_nms_has_only_integer_ops_that_delegates_support(integer_path, capsys):
    graph = flatbuffer.unpack(integer_path.read_bytes())
    assert {code.builtinCode for code in graph.operatorCodes} <= EDGE_TPU_OPS
    [subgraph] = graph.subgraphs
    image, *others = subgraph.tensors
    assert (image.name, image.type) == (b"image", schema.TensorType.UINT8)
    assert {tensor.type for tensor in others} == {schema.TensorType.INT8, schema.TensorType.INT32}
    output_names = {subgraph.tensors[index].name.decode() for index in subgraph.outputs}
    assert len(output_names) == 6 and output_names > set(pyramid.PyramidHead.class_layers)
    tf.lite.experimental.Analyzer.analyze(str(integer_path), gpu_compatibility=True)
    assert "Your model looks compatible with GPU delegate" in capsys.readouterr().out


def test_detector_runs_the_decoder(model, integer_path):
    expected, actual = Detector(KerasRuntime(model))(IMAGES[0]), Detector(integer_path)(IMAGES[0])
    assert len(actual) == 5 and actual.scores == pytest.approx(expected.scores, abs=0.02)
    assert np.abs(actual.boxes - expected.boxes[0]).max(axis=1).min() < 2


def test_unequal_channel_ranges_keep_their_precision(model, integer_path):
    network = Interpreter(str(integer_path)).get_signature_runner()
    content = zipfile.ZipFile(integer_path).read("decoder.tflite")
    decoder = Interpreter(model_content=content).get_signature_runner()
    scores = np.concatenate([decoder(**network(image=image[None]))["scores"] for image in IMAGES])
    logits = np.log(scores / (1 - scores))
    expected = model.network(np.stack(IMAGES)).numpy()[..., 4:]
    # Rounding the logits alone gives 0.014, and plain min/max calibration 0.066.
    assert expected.std() > 0.5 and np.sqrt(np.mean((logits - expected) ** 2)) < 0.03
