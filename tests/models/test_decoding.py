import numpy as np
import pytest
import tensorflow as tf

from keras_yolo import boxes
from keras_yolo.inference.runtimes.base import Description
from keras_yolo.inference.runtimes.nms import apply_nms
from keras_yolo.input_size import InputSize
from keras_yolo.models import nms
from keras_yolo.models.heads import grid, pyramid


def test_a_grid_cell_decodes_as_in_the_paper():
    output = np.zeros((1, 7, 7, 13), np.float32)
    second_box, classes = [0.5, 0.25, -0.5, 0.2, 0.8], [0.1, 0.5, 0]  # with a negative root
    output[0, 2, 5, 5:] = second_box + classes
    corners, scores = (
        x.numpy()[0, (2 * 7 + 5) * 2 + 1]
        for x in grid.FULL.decode(tf.constant(output), InputSize(448, 448), 3)
    )
    x, y = 5.5 / 7, 2.25 / 7
    assert corners == pytest.approx([x - 0.125, y - 0.02, x + 0.125, y + 0.02])
    assert scores == pytest.approx([0.08, 0.4, 0])


def test_a_pyramid_cell_decodes_by_its_level():
    output, cell = np.zeros((1, 84, 5), np.float32), 64 + 1 * 4 + 2  # stride 16, row 1, column 2
    output[0, cell] = [0.5, 0, np.log(0.2), np.log(0.4), np.log(3)]
    corners, logits = (
        x.numpy()[0, cell] for x in pyramid.NARROW.decode(tf.constant(output), InputSize(64, 64), 1)
    )
    assert corners * 64 == pytest.approx([40, 8, 56, 40], abs=1e-4)
    assert logits == pytest.approx([np.log(3)])


@pytest.mark.parametrize(
    ("batch", "count", "classes"), [(1, 60, 3), (3, 900, 2), (2, 20, 80), (1, 40, 21)]
)
def test_nms_equals_tensorflows_own_per_class_nms(batch, count, classes):
    random = np.random.default_rng(count)
    corners = boxes.sort_corners(random.uniform(-0.1, 1.1, (batch * count, 4))).reshape(
        batch, count, 4
    )
    corners, scores = (
        tf.constant(corners, "float32"),
        tf.constant(random.random((batch, count, classes)) ** 8, "float32"),
    )
    actual = nms.apply_nms(corners, scores, 0.3, 0.45, 50)
    reference = tf.image.combined_non_max_suppression(
        corners[:, :, None], scores, 50, 50, 0.45, 0.3
    )
    for name, expected in zip(("boxes", "scores", "classes", "count"), reference, strict=True):
        np.testing.assert_allclose(actual[name], expected, atol=1e-6)
    assert actual["count"].numpy().min() > 5


@pytest.mark.parametrize(
    ("score_threshold", "box_spread", "max_detections"),
    [(0.001, 0.3, 100), (0.001, 0.01, 100), (0.9, 0.3, 100), (0.001, 0.3, 3), (1.0, 0.3, 100)],
)
def test_numpy_nms_equals_graph_nms(score_threshold, box_spread, max_detections):
    random = np.random.default_rng(0)
    corners = boxes.sort_corners(random.normal([0.3, 0.3, 0.7, 0.7], box_spread, (1200, 4)))
    corners, logits = corners.astype("f"), random.normal(-9, 3, (1200, 80)).astype("f")
    expected = nms.apply_nms(
        tf.constant(corners[None]),
        tf.constant(logits[None]),
        *(score_threshold, 0.5, max_detections),
        from_logits=True,
    )
    actual = apply_nms(
        {"boxes": corners, "scores": tf.sigmoid(logits).numpy()},
        Description([], InputSize(64, 64), score_threshold, 0.5, max_detections),
    )
    assert actual["count"] == expected["count"][0]
    for name in ("boxes", "scores", "classes"):
        np.testing.assert_allclose(actual[name], expected[name][0, : actual["count"]], atol=1e-6)
