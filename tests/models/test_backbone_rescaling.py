import keras
import numpy as np
import pytest

from keras_yolo.models.backbones import get_backbone, rescaling
from keras_yolo.models.backbones.base import get_backbone_layers
from keras_yolo.models.layers import ConvNorm


@pytest.mark.parametrize("name", ["mobilenet", "resnet18"])
def test_small_features_and_large_kernels_are_rescaled_by_one_output_factor(name):
    keras.utils.set_random_seed(0)
    random, inputs = np.random.default_rng(0), keras.Input((64, 64, 3))
    network = keras.Model(inputs, get_backbone(name).build(inputs)[32])
    layers = [x for x in get_backbone_layers(network) if isinstance(x, ConvNorm)]
    for layer in layers:
        layer.kernel.assign(random.normal(0, 0.5, layer.kernel.shape))
        layer.gamma.assign(random.uniform(0.05, 0.15, layer.gamma.shape))
    images = random.uniform(0, 255, (16, 64, 64, 3)).astype("float32")
    for _ in range(12):  # The moving statistics approach those of `images`.
        features = network(images, training=True)
    assert np.std(features) < 0.2
    before = np.asarray(network(images))

    rescaling.normalize_output(network)
    rescaling.shrink_kernels(network)

    after = np.asarray(network(images))
    np.testing.assert_allclose(after / after.std(), before / before.std(), atol=2e-3)
    assert 0.6 < np.std(network(images, training=True)) < 1.2
    for layer in layers:
        if layer.filters:
            fan_in = np.prod(layer.kernel.shape[:3])
            assert np.mean(np.square(layer.kernel)) * fan_in == pytest.approx(2, rel=1e-3)
