from dataclasses import replace

import keras
import numpy as np
import pytest
from builders import FIXTURES, PORTRAIT
from huggingface_hub.errors import LocalEntryNotFoundError

from keras_yolo import UserError, build_network, images, presets
from keras_yolo.models import build_classifier, transfer
from keras_yolo.models.backbones import get_backbone, pretrained
from keras_yolo.models.backbones.base import get_backbone_layers
from keras_yolo.models.layers import ConvNorm
from keras_yolo.runs import Options
from keras_yolo.workflows.start import create_initial_network


def download_imagenet_weights(backbone):
    try:
        return pretrained.download_weights(get_backbone(backbone).weights)
    except UserError as error:
        if not isinstance(error.__cause__, LocalEntryNotFoundError):  # The hub is reachable.
            raise
        pytest.skip(str(error))


def count_layers(network, layer_type):
    return sum(isinstance(layer, layer_type) for layer in network.layers)


@pytest.fixture
def without_weights(monkeypatch):
    """Build graphs without allocating their weights, which take over 1 GB."""
    monkeypatch.setattr("keras_yolo.models.heads.grid.GridHead.initialize_weights", lambda *_: None)
    with keras.StatelessScope(initialize_variables=False):
        yield


@pytest.mark.usefixtures("without_weights")
@pytest.mark.parametrize(
    ("name", "convs", "dense", "parameters"),
    [("yolo", 24, 2, 271_703_550), ("fast-yolo", 9, 3, 45_089_374)],
)
def test_paper_networks_have_the_published_layer_counts(name, convs, dense, parameters):
    network = build_network(name, num_classes=20)
    assert (network.input_shape, network.output_shape) == ((None, 448, 448, 3), (None, 7, 7, 30))
    assert (
        count_layers(network, keras.layers.Conv2D),
        count_layers(network, keras.layers.Dense),
    ) == (
        convs,
        dense,
    )
    assert network.count_params() == parameters


@pytest.mark.usefixtures("without_weights")
def test_paper_classifier_has_the_expected_parameter_count():
    assert build_classifier("yolo").count_params() == 23_428_136


@pytest.mark.usefixtures("without_weights")
@pytest.mark.parametrize("backbone", presets.BACKBONES)
def test_any_backbone_fits_either_head(backbone):
    grid = build_network("yolo-vgg16", 3, backbone=backbone, grid_size=5, boxes_per_cell=3)
    pyramid = build_network("yolo-resnet", 3, backbone=backbone, size=96)
    assert grid.output_shape == (None, 5, 5, 18)
    assert pyramid.output_shape == (None, 12**2 + 6**2 + 3**2, 7)


@pytest.mark.parametrize("backbone", ["mobilenet", "resnet18", "resnet50", "vgg16"])
def test_pretrained_features_equal_timms(backbone):
    golden = np.load(FIXTURES / "timm_features.npz")
    pixels = keras.Input((64, 64, 3))
    network = keras.Model(pixels, get_backbone(backbone).build(pixels)[32])
    pretrained.load_backbone(network, download_imagenet_weights(backbone))
    features = network(golden["image"][None].astype("float32"))[0]
    np.testing.assert_allclose(features, golden[backbone], atol=1e-3 * golden[backbone].max())


def test_mobilenet_post_load_equalizes_channels_and_preserves_features():
    network = build_network(size=224)
    pretrained.load_backbone(network, download_imagenet_weights("mobilenet"))
    names = ("backbone_blocks_2_5_add", "backbone_blocks_4_0_conv")
    features = keras.Model(network.input, [network.get_layer(name).output for name in names])
    batch = images.load_resized(PORTRAIT, 224).pixels[None].astype("float32")
    original, before = map(np.array, features(batch))
    get_backbone("mobilenet").post_load(network)
    equalized, after = map(np.array, features(batch))
    assert np.abs(equalized).max() < np.abs(original).max() / 8
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.95


def test_new_grid_head_gets_unit_variance_features_and_predicts_mean_boxes():
    options = Options(stage="detect", model="fast-yolo", backbone="mobilenet", weights="voc")
    network = create_initial_network(replace(options, size=224), ["a"]).network
    probe = keras.Model(network.input, [get_backbone_layers(network)[-1].output, network.output])
    features, cells = map(np.array, probe(images.load_resized(PORTRAIT, 224).pixels[None]))
    assert 0.5 < features.std() < 2
    np.testing.assert_allclose(cells[..., :4].mean((0, 1, 2)), [0.5, 0.5, 0.6, 0.6], atol=0.1)


@pytest.mark.parametrize("filters", [5, None])
def test_conv_norm_equals_keras_layers_in_training_and_inference(filters):
    x = np.random.default_rng(0).normal(2, 3, (8, 16, 16, 3)).astype("float32")
    layer = ConvNorm(filters, 3, 2)
    conv = (
        keras.layers.Conv2D(5, 3, 2, use_bias=False)
        if filters
        else keras.layers.DepthwiseConv2D(3, 2, use_bias=False)
    )
    norm = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    reference = keras.Sequential([keras.layers.ZeroPadding2D(1), conv, norm, keras.layers.ReLU()])
    layer(x), reference(x)
    reference.set_weights(layer.get_weights())
    for training in (True, False):
        np.testing.assert_allclose(
            layer(x, training=training), reference(x, training=training), atol=1e-2
        )


@pytest.mark.parametrize(("name", "box_values"), [("yolo-mobile", 4), ("fast-yolo", 10)])
def test_replace_classes_keeps_the_weights_of_matching_names(name, box_values):
    network = build_network(name, 3, size=64)
    adapted = transfer.replace_classes(network, ["a", "b", "c"], ["c", "new"])
    image = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3))
    before, after = network(image).numpy(), adapted(image).numpy()
    assert after.shape[-1] == box_values + 2
    np.testing.assert_allclose(after[..., :-1], before[..., [*range(box_values), -1]], atol=1e-5)
    assert after[..., -1].std() < 3 * before[..., -1].std()
