"""Non-square input, from training to every export."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from builders import FIXTURES, PORTRAIT, write_flat_voc
from PIL import Image

import keras_yolo
from keras_yolo import Detector, UserError, boxes, build_network
from keras_yolo.training import PyramidLoss

SMALL_MODEL = FIXTURES / "run-format-1"


def test_rectangular_run_resumes_evaluates_and_exports(cli):
    options = ("--data", write_flat_voc("set", 8), "--weights", SMALL_MODEL, "--out", "run")
    status, output, _ = cli("train", *options, "--size", "128x64", "--epochs", 1)
    assert status == 0 and "128x64" in output
    assert json.loads(Path("run/settings.json").read_text())["size"] == "128x64"
    keras_yolo.train(resume=True, out="run", size=(64, 128))
    assert "contradicts" in cli("train", "--resume", "--out", "run", "--size", "64x128")[2]
    assert keras_yolo.load_model("run").network.input_shape == (None, 64, 128, 3)

    exported = keras_yolo.export("run", quantize="none", size="160x96")
    assert all(each.check.score_error < 1e-4 for each in exported.values())
    path = exported["tflite"].path
    assert json.loads(zipfile.Path(path, "keras_yolo.json").read_text())["size"] == [96, 160]
    assert keras_yolo.evaluate(path, size="160x96").images == 1
    for command in (("evaluate",), ("predict", PORTRAIT)):
        status, _, errors = cli(*command, "--weights", path, "--size", "96x160")
        assert status == 2 and "Export it again with --size 96x160" in errors


def test_bundled_model_detects_each_copy_of_a_person_in_a_wide_image():
    portrait = np.asarray(Image.open(PORTRAIT))
    width = portrait.shape[1]
    expected = Detector("voc", classes=["person"], size=224)(portrait).boxes[:1]
    actual = Detector("voc", classes=["person"], size="672x224")(np.tile(portrait, (1, 3, 1)))
    expected = expected + np.outer(range(3), [width, 0, width, 0])
    assert boxes.compute_iou(expected, actual.boxes).max(axis=1).min() > 0.7


def test_grid_head_refuses_a_rectangle():
    with pytest.raises(UserError, match="needs a square input"):
        build_network("fast-yolo", size="128x64")


def test_loss_needs_the_size_of_a_rectangle_with_as_many_cells_as_a_square():
    network = build_network(weights=SMALL_MODEL, size="256x64")
    target = np.array([[[0.1, 0.1, 0.3, 0.9, 0]]], "float32")
    images = np.zeros((1, 64, 256, 3), "float32")
    network.compile("sgd", PyramidLoss("256x64"), jit_compile=False)
    assert network.test_on_batch(images, target) > 0
    network.compile("sgd", PyramidLoss(), jit_compile=False)
    with pytest.raises(UserError, match="input size is not 128x128"):
        network.test_on_batch(images, target)
