"""YOLO rows whose columns only the whole dataset explains."""

import numpy as np
import pytest
from builders import SIZE, write_file, write_image

from keras_yolo import open_dataset

# Each takes a box as x, y, width and height, its corners, and a random generator.
ROW_BUILDERS = {
    "leading confidence": lambda box, corners, rng: [rng.uniform(0.25, 1), *box],
    "leading percentage": lambda box, corners, rng: [rng.uniform(25, 100), *box],
    "trailing confidence": lambda box, corners, rng: [*box, rng.uniform(0.25, 1)],
    "track id": lambda box, corners, rng: [*box, rng.integers(9)],
    "keypoint pair": lambda box, corners, rng: [*box, *rng.uniform(*corners)],
    "keypoint pairs": lambda box, corners, rng: [*box, 0, 0, *rng.uniform(*corners, (4, 2)).flat],
    "triangle": lambda box, corners, rng: [*corners.flat, *rng.uniform(*corners)],
    "hexagon": lambda box, corners, rng: [*rng.uniform(*corners, (4, 2)).flat, *corners.flat],
}


def open_rows(rows_by_image):
    write_file("set/classes.txt", "cat")
    for index, rows in enumerate(rows_by_image):
        write_image(f"set/{index}.jpg")
        write_file(f"set/{index}.txt", "\n".join(" ".join(map(str, [0, *row])) for row in rows))
    return open_dataset("set")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ROW_BUILDERS)
def test_columns_are_inferred_from_the_dataset(kind, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(0.05, 0.4, (40, 2))
    centers = rng.uniform(sizes / 2, 1 - sizes / 2)
    corners = np.stack([centers - sizes / 2, centers + sizes / 2], 1)
    boxes = np.hstack([centers, sizes])
    rows = [ROW_BUILDERS[kind](*pair, rng) for pair in zip(boxes, corners, strict=True)]
    dataset = open_rows([rows[:1], rows[1:]])
    actual = np.vstack([sample.boxes for sample in dataset.split("all").samples])
    np.testing.assert_allclose(actual, (corners * SIZE).reshape(-1, 4), atol=1e-3)
    assert not dataset.problems.summary()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.5, 0.4, 0.3, 0.3], "whether the confidence is the second or the last"),
        ([0.5, 0.5, 0.6, 0.6, 0.4, 0.6], "both as keypoints and as a polygon"),
    ],
)
def test_ambiguous_columns_are_reported(row, message):
    dataset = open_rows([[row]] * 4)
    assert not dataset.split("all").samples
    assert message in dataset.problems.summary()


def test_single_polygon_among_boxes_is_not_a_pose():
    dataset = open_rows([[[0.5, 0.5, 0.6, 0.6, 0.4, 0.6], [0.3, 0.5, 0.4, 0.5]]])
    np.testing.assert_allclose(dataset.split("all").samples[0].boxes[0], [40, 40, 60, 48])
