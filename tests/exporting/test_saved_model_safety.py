"""A SavedModel is a program, so loading one must have no side effects."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from builders import FIXTURES, PORTRAIT
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_yolo import Detector, UserError


def save_module(function):
    module = tf.Module()
    module.description = tf.Variable(
        '{"class_names": ["a"], "size": 64, "score_threshold": 0.5, "overlap": 0.5,'
        ' "max_detections": 1}'
    )
    module.detect = tf.function(function, input_signature=[], autograph=False)
    tf.saved_model.save(module, "model")


def _traced_detect():
    tf.raw_ops.SaveV2(prefix="written", tensor_names=["x"], shape_and_slices=[""], tensors=[1.0])


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (_traced_detect, "SaveV2"),
        (lambda: tf.cond(tf.constant(True), _traced_detect, lambda: None), "SaveV2"),
        (lambda: [tf.io.write_file("written", "x")][:0], "WriteFile"),
        (lambda: tf.io.read_file("secret"), "ReadFile"),
        (lambda: tf.math.lgamma(tf.constant(1.0)), "Lgamma"),  # harmless, but not on the list
    ],
)
def test_op_outside_allowlist_is_refused(function, op):
    save_module(function)
    with pytest.raises(UserError, match=f"runs {op}"):
        Detector("model")


@pytest.mark.parametrize("change", ["call saver from detect", "remove object graph"])
def test_reachable_saver_function_is_refused(change):
    save_module(lambda: tf.constant(1.0))
    path = Path("model/saved_model.pb")
    proto = SavedModel.FromString(path.read_bytes())
    [meta_graph] = proto.meta_graphs
    functions = meta_graph.graph_def.library.function
    if change == "remove object graph":
        meta_graph.ClearField("object_graph_def")
    else:
        [saver] = (f.signature.name for f in functions if "traced_save" in f.signature.name)
        detect = next(f for f in functions if "<lambda>" in f.signature.name)
        detect.node_def.add(name="save", op="StatefulPartitionedCall").attr["f"].func.name = saver
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(UserError, match=r"SaveV2, so it is not loaded|TensorFlow 1 format"):
        Detector("model")


def test_saved_model_from_0_2_0_loads():
    shutil.unpack_archive(FIXTURES / "saved-model-0.2.0.tar.xz")
    actual, expected = (
        Detector(weights, score=0.001)(PORTRAIT)
        for weights in ("saved_model", FIXTURES / "run-format-1/best.keras")
    )
    assert len(expected) > 0
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)
