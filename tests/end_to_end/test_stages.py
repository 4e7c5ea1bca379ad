"""The paper's two stages, and other starts than the default."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import (
    FIXTURES,
    PORTRAIT,
    format_voc_xml,
    run_python,
    write_file,
    write_flat_voc,
    write_image,
)

import keras_yolo
from keras_yolo import Detector, UserError, presets
from keras_yolo.class_names import map_class_indices
from keras_yolo.models.backbones.base import get_backbone_layers
from keras_yolo.runs import Options
from keras_yolo.workflows.start import create_initial_network


def test_a_classifiers_backbone_starts_a_grid_detector_that_exports(cli):
    for index in range(12):
        write_image(f"classes/{'abc'[index % 3]}/{index}.jpg")
    small = ("--size", 64, "--epochs", 1)
    first_stage = ("--stage", "classify", "--model", "fast-yolo", "--data", "classes")
    status, output, _ = cli("train", *first_stage, *small, "--out", "first")
    assert status == 0 and "random weights" in output and "top-1" in output
    assert "finds no boxes" in cli("export", "--weights", "first")[2]

    write_flat_voc("set", 8)
    status, _, errors = cli(
        "train", "--model", "yolo", "--weights", "first", "--data", "set", "--out", "second"
    )
    assert status == 2 and "do not fit" in errors
    status, output, _ = cli(
        "train", "--weights", "first", "--data", "set", *small, "--lr", 1e-12, "--out", "second"
    )
    assert (
        status == 0 and "fast-yolo, the paper's grid head" in output and "no_object_loss" in output
    )
    first, second = (
        get_backbone_layers(keras_yolo.load_model(run).network) for run in ("first", "second")
    )
    for before, after in zip(first, second, strict=True):
        np.testing.assert_allclose(before.get_weights()[0], after.get_weights()[0], atol=1e-8)
    assert (
        keras_yolo.export("second", tflite=True, quantize="none")["tflite"].check.score_error < 1e-4
    )


def test_a_darknet_net_fine_tunes_on_new_classes_and_exports(real_data):
    weights = real_data / "darknet-golden/small-v0.2.weights"
    run = keras_yolo.train(write_flat_voc("set", 8), weights=weights, epochs=2)
    assert keras_yolo.load_model(run).network.output_shape == (None, 3, 3, 12)
    written = keras_yolo.export(run, quantize="int8")
    Path("set").rename("moved")
    for exported in written.values():
        # Outside the run directory, only the file itself identifies its validation images.
        copy = exported.path.rename(exported.path.name)
        assert keras_yolo.evaluate(copy, "moved").images == 1
        copy.rename(exported.path)
    assert (
        Detector(written["tflite"]).class_names
        == Detector(written["saved_model"]).class_names
        == ["cat", "dog"]
    )


@pytest.mark.parametrize(("name", "class_count"), [("coco", 80), ("voc", 20)])
def test_bundled_int8_file_agrees_with_the_keras_model(name, class_count):
    int8, keras_model = Detector(name), Detector(presets.BUNDLED_DIRECTORY / f"{name}.keras")
    assert int8.description == replace(keras_model.description, quantization="int8")
    assert len(int8.class_names) == class_count and int8.description.split_record
    assert map_class_indices(presets.VOC_CLASSES, int8.class_names).min() >= 0
    actual, expected = int8(PORTRAIT)[0], keras_model(PORTRAIT)[0]
    assert actual["class"] == expected["class"] == "person"
    assert actual["score"] == pytest.approx(expected["score"], abs=0.05)


def test_bundled_files_fit_the_package_size_limit():
    sizes = [path.stat().st_size for path in presets.BUNDLED_DIRECTORY.iterdir()]
    assert max(sizes) <= 10_000_000 and sum(sizes) < 25_000_000


def test_bundled_voc_model_has_the_published_class_order():
    assert Detector("voc").class_names == list(presets.VOC_CLASSES)


def test_a_run_named_like_a_bundled_model_is_ambiguous():
    write_image("coco/a.jpg")  # A dataset of that name is not.
    assert len(Detector().class_names) == 80
    shutil.copytree(FIXTURES / "run-format-1", "coco", dirs_exist_ok=True)
    message = r"coco names both a bundled model and a run directory. Pass \./coco"
    with pytest.raises(UserError, match=message):
        Detector("coco")
    assert len(Detector("./coco").class_names) < 80
    assert len(Detector().class_names) == 80  # The default is never ambiguous.
    assert "bundled COCO" in create_initial_network(Options(stage="detect"), ["a"]).description


def test_default_prediction_needs_no_tensorflow():
    program = "import sys; sys.modules.update(tensorflow=None); import keras_yolo.__main__"
    assert "1 person" in run_python("-c", program, "predict", PORTRAIT).stdout


@pytest.mark.parametrize("weights", ["coco", "voc"])
def test_people_art_scores_the_person_class_alone(weights):
    write_file("art/JPEGImages/Pop(art)/a.jpg", Path(PORTRAIT).read_bytes())
    write_file(
        "art/Annotations/Pop(art)/a.jpg.xml",
        format_voc_xml([("person", 0, 20, 512, 600)], (512, 600)),
    )
    write_image("art/JPEGImages/Cubism/b.jpg")
    write_file("art/Annotations/person_test.txt", "Pop(art)/a.jpg 1\nCubism/b.jpg -1\n")
    scores = keras_yolo.evaluate(weights, "art", split="test", metric="voc07")
    assert (scores.images, scores.mAP, scores.best_f1) == (2, 1, {"person": 1})


@pytest.mark.parametrize("format", [1, 2, 3, 4])
def test_a_run_of_each_format_opens_and_resumes(format):
    shutil.copytree(FIXTURES / "run-format-1", "run")
    # Later formats changed only the settings.
    shutil.copytree(FIXTURES / f"run-format-{format}", "run", dirs_exist_ok=True)
    expected = np.load(FIXTURES / "run-format-1-output.npz")
    model = keras_yolo.load_model("run")
    assert model.class_names == ["circle", "square", "triangle"]
    np.testing.assert_allclose(model.network(expected["image"]), expected["output"], atol=1e-4)
    if format == 1:
        with pytest.raises(UserError, match="`full_size=True` contradicts"):
            keras_yolo.train(resume=True, out="run", full_size=True)
    resumed = keras_yolo.train(resume=True, out="run", full_size=format > 1)
    assert [row["epoch"] for row in resumed.history] == [1, 2]
    old_row, new_row = csv.DictReader(Path("run/history.csv").read_text().splitlines())
    for name in ("val_precision", "val_recall", "val_mAP50", "val_mAP50-95"):
        assert old_row[name] == "" and 0 <= float(new_row[name]) <= 1
    assert Path("run/history.png").is_file()


def test_a_keras_file_that_holds_code_is_refused():
    import keras

    network = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)])
    network.save("code.keras")
    with pytest.raises(UserError, match="holds code"):
        keras_yolo.load_model("code.keras")
