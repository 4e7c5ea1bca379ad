import numpy as np
import pytest
from builders import FIXTURES, PORTRAIT
from PIL import Image

import keras_yolo


@pytest.fixture(scope="module")
def model():
    return keras_yolo.load_model(FIXTURES / "run-format-1").with_options(score_threshold=0.0)


def test_model_gives_the_same_detections_for_every_value_range(model):
    import tensorflow as tf

    image = np.asarray(Image.open(PORTRAIT).resize(model.size[::-1]))
    overshoot = np.where(image == 255, 1.07, image / 255)
    batch = np.stack([image, image / 255, overshoot, image * 257.0]).astype(np.float32)
    expected = model.predict(np.stack([image] * 4))["scores"]
    assert not np.allclose(model.predict(np.stack([image // 255] * 4))["scores"], expected)
    for outputs in (
        model.predict(batch),
        model.predict(tf.data.Dataset.from_tensors((batch, np.zeros(4))), verbose=0),
        model(tf.constant(batch)),
    ):
        np.testing.assert_allclose(outputs["scores"], expected, atol=1e-5)
