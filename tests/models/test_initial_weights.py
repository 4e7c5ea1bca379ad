"""`build_network` with weights, with a custom backbone, and the default weights of training."""

import keras
import numpy as np
import pytest
from builders import FIXTURES, write_flat_voc

import keras_yolo
from keras_yolo import UserError, build_network
from keras_yolo.models import DetectionModel, transfer
from keras_yolo.models.backbones.base import get_backbone_layers
from keras_yolo.runs import Options
from keras_yolo.workflows.start import select_weights

IMAGE = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype("float32")
TOP_DOWN_MODEL = FIXTURES / "run-format-1"  # It has the pyramid head of version 0.1.


def build_small_backbone(images):
    x, features = keras.layers.Rescaling(1 / 255)(images), {}
    for stride in (2, 4, 8, 16, 32):
        x = features[stride] = keras.layers.Conv2D(8, 3, 2, "same", trainable=stride > 2)(x) * 2
    return features


@pytest.mark.parametrize(("weights", "stored_name"), [("coco", "couch"), ("voc", "sofa")])
def test_bundled_weights_keep_the_classes_with_matching_names(weights, stored_name):
    bundled = keras_yolo.load_model(weights)
    expected = transfer.resize_network(bundled.network, 64)(IMAGE).numpy()
    network = build_network("yolo-mobile", weights=weights, class_names=["new", "sofa"], size=64)
    columns = [0, 1, 2, 3, 4 + bundled.class_names.index(stored_name)]
    actual = network(IMAGE).numpy()
    np.testing.assert_allclose(actual[..., [0, 1, 2, 3, 5]], expected[..., columns], atol=1e-4)
    np.testing.assert_allclose(actual[..., 4], expected[..., 4:].mean(-1), atol=1e-4)


@pytest.mark.parametrize(("class_count", "kept_depth"), [(None, 7), (3, 7), (2, 4)])
def test_earlier_head_is_used_whole_under_the_same_model_name(class_count, kept_depth):
    stored = keras_yolo.load_model(TOP_DOWN_MODEL)
    stored.network.name = "yolo-mobile"
    stored.save("top-down.keras")
    network = build_network("yolo-mobile", class_count, weights="top-down.keras", size=64)
    expected, actual = transfer.resize_network(stored.network, 64)(IMAGE), network(IMAGE)
    assert actual.shape[-1] == 4 + (class_count or 3)
    np.testing.assert_allclose(actual[..., :kept_depth], expected[..., :kept_depth], atol=1e-5)


def test_custom_backbone_trains_and_keeps_its_frozen_layers():
    network = build_network(num_classes=1, backbone=build_small_backbone, size=64)
    DetectionModel(network, ["cat"]).save("initial.keras")
    run = keras_yolo.train(write_flat_voc("set", 8), weights="initial.keras", epochs=1)
    before, after = (get_backbone_layers(x) for x in (network, keras_yolo.load_model(run).network))
    is_unchanged = [np.allclose(a.kernel, b.kernel) for a, b in zip(before, after, strict=True)]
    assert is_unchanged == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backbone": lambda images: [images]}, "dict that maps strides"),
        ({"backbone": lambda images: {8: images}}, r"\(56, 56\) at stride 8, not \(448, 448\)"),
        ({"backbone": build_small_backbone, "weights": "voc"}, "omit `weights`"),
        ({"backbone": "alexnet"}, "Unknown backbone"),
        ({"num_classes": 2, "class_names": ["a"]}, "`num_classes` is 2"),
        ({"num_classes": 0}, "class count is 0"),
        ({"model": "yolo-resnet", "weights": TOP_DOWN_MODEL}, "do not fit"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        build_network(**arguments)


def test_network_without_a_known_head_is_refused():
    with pytest.raises(UserError, match="has no keras_yolo head"):
        DetectionModel(keras.Sequential([keras.Input((84, 5)), keras.layers.ReLU()]), ["a"])


@pytest.mark.parametrize(
    ("options", "expected", "expected_offline"),
    [
        ({}, "coco", "coco"),
        ({"backbone": "mobilenet"}, "coco", "coco"),
        ({"stage": "classify"}, "imagenet", "none"),
        ({"model": "yolo-resnet", "backbone": "mobilenet"}, "imagenet", "none"),
        ({"model": "yolo"}, "none", "none"),
        ({"weights": "imagenet"}, "imagenet", "imagenet"),
    ],
)
def test_default_weights(options, expected, expected_offline):
    options = Options(**{"stage": "detect"} | options)
    assert select_weights(options) == expected
    assert select_weights(options, allow_download=False) == expected_offline
