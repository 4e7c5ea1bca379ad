import keras
import numpy as np
import pytest

from keras_yolo.models.heads.grid_initialization import add_convolution_kernels


def build_dense_layers(feature_size, output_shape, has_bottleneck):
    """Return the layers of a grid head after its convolutions, without their random weights."""
    keras.utils.set_random_seed(0)
    feature_shape = (feature_size, feature_size, 128)
    dense_layers = [
        keras.layers.Dense(units, kernel_initializer="zeros")
        for units in [256] * has_bottleneck + [1024, int(np.prod(output_shape))]
    ]
    model = keras.Sequential(
        [
            keras.Input(feature_shape),
            keras.layers.Flatten(),
            *dense_layers[:-1],
            keras.layers.LeakyReLU(0.1),
            dense_layers[-1],
            keras.layers.Reshape(output_shape),
        ]
    )
    add_convolution_kernels(dense_layers, feature_shape, output_shape, boxes_per_cell=2)
    return model


@pytest.mark.parametrize("has_bottleneck", [True, False])
def test_a_feature_vector_gives_the_same_confidence_in_its_own_cell_anywhere(has_bottleneck):
    model = build_dense_layers(7, (7, 7, 30), has_bottleneck)
    vector = np.random.default_rng(0).standard_normal(128)
    features = np.eye(49).reshape(49, 7, 7, 1) * vector
    outputs = np.asarray(model(features)).reshape(49, 49, 30)
    assert abs(outputs[0, 0, 4]) > 1e-3
    for column in (4, 9):
        np.testing.assert_allclose(outputs[..., column], np.eye(49) * outputs[0, 0, 4], atol=1e-5)


@pytest.mark.parametrize(
    ("feature_size", "grid_size", "class_count"), [(7, 7, 20), (1, 7, 1), (4, 7, 80), (9, 5, 3)]
)
def test_uniform_features_reach_every_output_of_every_cell(feature_size, grid_size, class_count):
    model = build_dense_layers(feature_size, (grid_size, grid_size, 10 + class_count), True)
    vectors = np.random.default_rng(0).standard_normal((200, 1, 1, 128))
    outputs = np.asarray(model(np.tile(vectors, (1, feature_size, feature_size, 1))))
    np.testing.assert_allclose(outputs - outputs[:, :1, :1], 0, atol=1e-5)
    np.testing.assert_allclose(outputs.std(axis=0), 0.11, rtol=0.25)
