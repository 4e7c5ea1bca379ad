"""Training on tiles, and the choice of tiles and of the input shape."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import FIXTURES, build_split_from_objects, format_voc_xml, write_file, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_yolo
from keras_yolo import Detector, images
from keras_yolo.datasets.input_selection import choose_input_shape, choose_tile_size
from keras_yolo.inference import tiling
from keras_yolo.input_size import InputSize
from keras_yolo.records import join
from keras_yolo.training import Pipeline
from keras_yolo.training.data.augmentation import Augmentation
from keras_yolo.training.data.tiles import Tile, cut_into_tiles

SQUARE = InputSize(448, 448)


def build_split(image_sizes, objects):
    split = build_split_from_objects(*[objects] * len(image_sizes))
    pairs = zip(split.samples, image_sizes, strict=True)
    return replace(split, samples=[replace(sample, size=size) for sample, size in pairs])


def write_large_images(count=4, size=(320, 256)):
    """Write dark images, each with three white 6-pixel squares."""
    random = np.random.default_rng(0)
    for index in range(count):
        pixels, objects = random.integers(40, size=(size[1], size[0], 3), dtype=np.uint8), []
        for left, top in random.integers(np.array(size) - 6, size=(3, 2)).tolist():
            pixels[top : top + 6, left : left + 6] = 255
            objects.append(("square", left, top, left + 6, top + 6))
        write_file(f"set/{index}.xml", format_voc_xml(objects, size))
        Image.fromarray(pixels).save(f"set/{index}.png")
    return "set"


@pytest.mark.parametrize(
    ("image_size", "cat_side", "dog_side", "expected"),
    [
        ((4000, 3000), 16, 16, 448),  # at source resolution
        ((4000, 3000), 48, 48, 896),  # reduced to 24 pixels
        ((4000, 3000), 600, 16, 448),  # for the rarer class
        ((4000, 3000), 100, 100, None),  # 13 pixels without tiles
        ((640, 512), 6, 6, None),  # no resolution to gain
    ],
)
def test_tile_size_depends_on_the_objects(image_size, cat_side, dog_side, expected):
    objects = [("cat", 0, 0, cat_side, cat_side)] * 20 + [("dog", 0, 0, dog_side, dog_side)]
    assert choose_tile_size(build_split([image_size] * 10, objects), SQUARE) == expected


def test_one_outlier_label_does_not_cause_tiling():
    objects = [("cat", 0, 0, 600, 600)] * 20 + [("dog", 0, 0, 4, 4)]
    assert choose_tile_size(build_split([(4000, 3000)], objects), SQUARE) is None


def test_tiles_depend_on_the_images_that_have_the_small_objects():
    def choose(cat_image_size, dog_image_size, dog_side):
        cats = build_split([cat_image_size] * 10, [("cat", 0, 0, 300, 300)] * 3)
        dogs = build_split([dog_image_size] * 10, [("dog", 0, 0, dog_side, dog_side)] * 2)
        return choose_tile_size(join([cats, dogs]), SQUARE)

    assert choose((500, 375), (4000, 3000), 16) == 448
    assert choose((4000, 3000), (500, 375), 8) is None
    assert choose_tile_size(build_split([], []), SQUARE) is None


def test_thin_and_truncated_objects_are_targets_and_crowds_are_not_background():
    objects = [("cat", 0, 900, 2000, 920), ("dog", -50, 100, 15, 130)]
    crowd = ("cat", 2500, 0, 4000, 3000, "crowd")
    _, *tiles = cut_into_tiles(build_split([(4000, 3000)], [*objects, crowd]), 448, SQUARE).samples
    assert {label for tile in tiles for label in tile.build_targets()[:, 4]} == {0, 1}
    assert max(tile.region[0] for tile in tiles) < 2500


@pytest.mark.parametrize(
    ("image_sizes", "expected"),
    [
        ([(1920, 1080)] * 9 + [(500, 500)], "608x320"),
        ([(300, 900)], "256x768"),
        ([(640, 480)], "448x448"),
        ([(1920, 1080), (1920, 1080), (1080, 1920)], "448x448"),
    ],
)
def test_input_shape_has_the_shared_aspect_ratio(image_sizes, expected):
    assert str(choose_input_shape(build_split(image_sizes, []), SQUARE)) == expected


@given(st.integers(33, 400), st.integers(33, 400), st.integers(32, 200), st.data())
def test_each_small_object_is_whole_in_a_tile(width, height, tile_size, data):
    side = data.draw(st.integers(1, min(tile_size // 4, 33)))
    left, top = (data.draw(st.integers(0, length - side)) for length in (width, height))
    box = [left, top, left + side, top + side]
    split = build_split([(width, height)], [("cat", *box)])
    whole, *tiles = cut_into_tiles(split, tile_size, InputSize(64, 64)).samples
    assert whole.size == (width, height) and bool(tiles) == (max(width, height) > tile_size)
    restored = [
        row[:4] * (tile.size * 2) + tile.region[:2] * 2
        for tile in tiles
        for row in tile.build_targets()
    ]
    assert not tiles or any(np.allclose(each, box, atol=1e-3) for each in restored)
    assert sum(not len(tile.labels) for tile in tiles) <= 1


def test_targets_align_with_pixels_and_each_image_is_decoded_once(monkeypatch):
    split = keras_yolo.open_dataset(write_large_images()).split("all")
    tiled = cut_into_tiles(split, 64, InputSize(64, 64))
    assert all(isinstance(x, Tile) or not len(x.build_targets()) for x in tiled.samples)
    sources, load = [], images.load
    monkeypatch.setattr(
        images, "load", lambda x, **options: sources.append(x) or load(x, **options)
    )
    pipeline = Pipeline(tiled, 64, batch_size=len(tiled))
    batch, targets = pipeline.build_batch(0, Augmentation(jitter=0))
    assert len(sources) == 2 * len(split)  # for the whole image, and for all of its tiles
    examples, rows = np.nonzero(targets[..., 4] >= 0)
    assert len(rows) >= 12
    for image, box in zip(batch[examples], targets[examples, rows, :4], strict=True):
        left, top, right, bottom = np.rint(box * 64).astype(int)
        assert image[top:bottom, left:right].min() == 255


def test_small_objects_train_on_tiles_and_the_export_records_their_size(cli, monkeypatch):
    options = ("--data", write_large_images(), "--weights", FIXTURES / "run-format-1")
    assert "tiles of 64 pixels" in cli("check", "set", "--size", 64)[1]
    status, output, _ = cli("train", *options, "--epochs", 1, "--out", "run")
    assert status == 0 and "use tiles of 64 pixels" in output and "--tile none" in output
    assert json.loads(Path("run/settings.json").read_text())["tile"] == 64
    assert "contradicts" in cli("train", "--resume", "--out", "run", "--tile", "none")[2]
    view_counts, merge = [], tiling.merge_detections
    monkeypatch.setattr(
        tiling, "merge_detections", lambda x, *rest: view_counts.append(len(x)) or merge(x, *rest)
    )
    run = keras_yolo.train(resume=True, out="run", tile="64", epochs=2)
    assert len(run.history) == 2 and set(view_counts) == {1 + 7 * 5}
    assert keras_yolo.evaluate(run).tile == 64

    status, output, _ = cli("export", "--weights", "run", "--tflite", "--quantize", "int8")
    assert status == 0 and "any other runner must cut images" in output
    detector = Detector("run/model.tflite", score=0.001)
    untiled = Detector("run/model.tflite", score=0.001, tile="none")
    assert (detector.tile, untiled.tile) == (64, None)
    assert len(detector("set/0.png")) > len(untiled("set/0.png"))


def test_options_override_the_choices():
    from keras_yolo.runs import Options
    from keras_yolo.workflows.input_setup import configure_input

    model = keras_yolo.load_model(FIXTURES / "run-format-1")
    model.backbone = "mobilenet"
    model = model.with_options(keras_yolo.models.transfer.resize_network(model.network, 128))
    split = build_split([(2000, 500)] * 10, [("cat", 0, 0, 10, 10)])
    for options, expected in (
        ({}, (128, "128x128")),
        ({"tile": 300}, (300, "128x128")),
        ({"tile": "none"}, (None, "256x64")),
        ({"tile": "none", "size": 128}, (None, "128x128")),
    ):
        configured = configure_input(model, Options(**options), split)
        assert (configured.tile, str(configured.size)) == expected


def test_classifier_refuses_tiles(cli):
    for index in range(8):
        write_image(f"classes/{'ab'[index % 2]}/{index}.png")
    options = ("--data", "classes", "--model", "fast-yolo", "--size", 64, "--tile", 64)
    status, _, errors = cli("train", "--stage", "classify", *options)
    assert status == 2 and "--tile 64 does not apply to a classifier" in errors
