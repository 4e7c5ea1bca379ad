"""Which images `evaluate` scores. A stand-in detector keeps TensorFlow out of these tests."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import (
    CAT,
    DOG,
    FIXTURES,
    build_coco_document,
    build_detections,
    write_file,
    write_flat_voc,
    write_image,
    write_json,
)
from PIL import Image

import keras_yolo
from keras_yolo import UserError, open_dataset
from keras_yolo.datasets import splits, training_splits
from keras_yolo.split_record import decode_digests, encode_digests
from keras_yolo.workflows.split_selection import exclude_training_images, select_verification_split


def get_file_names(split):
    return {os.path.basename(sample.source) for sample in split.samples}


def write_roboflow_coco(directory, reverse=False):
    names = [f"p{n}_jpg.rf.{copy}{n}.jpg" for n in range(20) for copy in "ab"]
    for name in names:
        write_image(f"{directory}/{name}")
    document = build_coco_document(dict.fromkeys(names[::-1] if reverse else names, [CAT, DOG]))
    return write_json(f"{directory}/_annotations.coco.json", document).parent


@pytest.fixture
def model(monkeypatch):
    """A model file whose detector finds the cat and the dog, and lists the files that it saw."""
    state = SimpleNamespace(path=write_file("model.tflite", ""), file_names=set(), tile=None)
    state.description = SimpleNamespace(split_record=None, max_detections=100)

    def stream(sources):
        sources = list(sources)
        state.file_names = set(map(os.path.basename, sources))
        return [build_detections((0.9, CAT), (0.8, DOG)) for _ in sources]

    def record_training(*names, **options):
        train, val = training_splits(list(map(open_dataset, names)), **options)
        state.description.split_record = splits.record_splits(train, val)
        return get_file_names(val)

    state.stream, state.record_training, state.class_names = stream, record_training, ["cat", "dog"]
    monkeypatch.setattr("keras_yolo.inference.detector.Detector", lambda *_, **__: state)
    monkeypatch.setattr("keras_yolo.evaluation.plots.save", lambda *_: None)
    return state


def test_hold_out_ignores_coco_ids_and_keeps_roboflow_copies_together():
    train, val = training_splits([open_dataset(write_roboflow_coco("set"))])
    originals = [{name.split(".rf.")[0] for name in get_file_names(s)} for s in (train, val)]
    assert originals[1] and not originals[0] & originals[1]
    renumbered = open_dataset(write_roboflow_coco("renumbered", reverse=True))
    assert get_file_names(training_splits([renumbered])[1]) == get_file_names(val)


@pytest.mark.parametrize("change", ["move", "add", "rename", "encode", "split"])
def test_recorded_validation_images_are_scored_after_a_change(model, change):
    expected = model.record_training(write_flat_voc("set", 30))
    os.rename("set", "moved")
    if change == "add":
        shutil.copytree(write_flat_voc("more", 50), "moved/more")
    for path in sorted(Path("moved").glob("*.*")):
        if change == "rename":
            path.rename(path.with_name(f"x{path.name}"))
        elif change == "encode" and path.suffix == ".jpg":
            Image.open(path).save(path, quality=50)
        elif change == "split":
            os.renames(
                path, path.parent / ("val" if int(path.stem[1:]) % 2 else "train") / path.name
            )
    evaluation = keras_yolo.evaluate(model.path, "moved")
    assert {name.removeprefix("x") for name in model.file_names} == expected
    assert (evaluation.images, evaluation.training_images) == (len(expected), 0)


def test_recorded_validation_split_wins_over_val(model):
    write_flat_voc("set/train", 2), write_flat_voc("set/val", 3), write_flat_voc("set/test", 4)
    model.record_training("set", val_name="test")
    evaluation = keras_yolo.evaluate(model.path, "set")
    assert (evaluation.split, evaluation.images) == ("test", 4)


def test_another_dataset_is_scored_whole_but_for_training_images(model):
    expected = model.record_training(write_flat_voc("set", 30))
    assert keras_yolo.evaluate(model.path, write_flat_voc("other", 30, [CAT])).images == 30
    training_name = min({f"p{n}.jpg" for n in range(30)} - expected)
    shutil.copy(f"set/{training_name}", "other/p0.jpg")
    assert keras_yolo.evaluate(model.path, "other").images == 29
    assert "p0.jpg" not in model.file_names


@pytest.mark.parametrize("max_digest_count", [4096, 3])
def test_training_images_are_scored_only_on_request(model, max_digest_count):
    for name in model.record_training(write_flat_voc("set", 30)):
        os.remove(f"set/{name}"), os.remove(Path("set", name).with_suffix(".xml"))
    record = model.description.split_record  # An early record has a sample of the digests.
    digests = encode_digests(decode_digests(record.training_digests)[:max_digest_count])
    model.description.split_record = replace(record, training_digests=digests)
    with pytest.raises(UserError, match="was trained on.*`split='all'`"):
        keras_yolo.evaluate(model.path, "set")
    evaluation = keras_yolo.evaluate(model.path, "set", split="all")
    assert evaluation.training_images == min(evaluation.images, max_digest_count)
    assert "not a validation result" in str(evaluation)


def test_record_identifies_every_image_of_a_large_training_split():
    split = open_dataset(write_flat_voc("set", 1)).split("all")
    samples = [replace(split.samples[0], digest=digest) for digest in range(10_000)]
    train, val = replace(split, samples=samples[:9_000]), replace(split, samples=samples[-1:])
    record = splits.record_splits(train, val)
    unseen = exclude_training_images(replace(split, samples=samples[8_999:9_001]), record)
    assert [sample.digest for sample in unseen.samples] == [9_000]


# What version 0.2.0 holds out of `write_roboflow_coco`, by numeric id.
LEGACY_HOLD_OUT = {
    "p0_jpg.rf.b0.jpg",
    "p2_jpg.rf.b2.jpg",
    "p11_jpg.rf.a11.jpg",
    "p13_jpg.rf.a13.jpg",
    "p16_jpg.rf.a16.jpg",
    "p18_jpg.rf.a18.jpg",
}


def write_legacy_run(format_number, data):
    settings = json.loads((FIXTURES / f"run-format-{format_number}/settings.json").read_text())
    settings |= {"data": [os.path.abspath(data)], "class_names": ["cat", "dog"]}
    write_json("run/settings.json", settings | {"images": 40 - len(LEGACY_HOLD_OUT)})
    return write_file("run/best.keras", "")


@pytest.mark.parametrize("format_number", [1, 2])
def test_models_of_earlier_formats_keep_their_hold_out(model, format_number):
    path = write_legacy_run(format_number, write_roboflow_coco("set"))
    keras_yolo.evaluate(path)
    assert model.file_names == LEGACY_HOLD_OUT
    os.rename("set", "moved")
    for weights in (path, model.path):  # in the run directory, and copied out of it
        model.file_names = set()
        keras_yolo.evaluate(weights, "moved")
        assert model.file_names == LEGACY_HOLD_OUT


def test_earlier_formats_keep_their_hold_out_of_a_document_with_split_directories(
    model, monkeypatch
):
    document_path = write_roboflow_coco("set") / "_annotations.coco.json"
    document = json.loads(document_path.read_text())
    for index, image in enumerate(document["images"]):  # `train` is as large as the run's split.
        name = f"{'val' if index < len(LEGACY_HOLD_OUT) else 'train'}/{image['file_name']}"
        os.renames(f"set/{image['file_name']}", f"set/{name}")
        image["file_name"] = name
    write_json(document_path, document)
    path = write_legacy_run(2, "set")
    for weights in (path, model.path):
        model.file_names = set()
        keras_yolo.evaluate(weights, "set")
        assert model.file_names == LEGACY_HOLD_OUT
    write_file("run/state.safetensors", "")
    fitting = SimpleNamespace(fit=lambda *arguments: ("run", get_file_names(arguments[-1]), []))
    monkeypatch.setitem(sys.modules, "keras_yolo.workflows.fitting", fitting)
    assert keras_yolo.train(out="run", resume=True).best == LEGACY_HOLD_OUT


def test_resume_keeps_the_hold_out_of_earlier_formats(monkeypatch):
    write_legacy_run(2, write_roboflow_coco("set")), write_file("run/state.safetensors", "")
    os.rename("set", "moved")
    fitting = SimpleNamespace(fit=lambda *arguments: ("run", get_file_names(arguments[-1]), []))
    monkeypatch.setitem(sys.modules, "keras_yolo.workflows.fitting", fitting)
    assert keras_yolo.train("moved", out="run", resume=True).best == LEGACY_HOLD_OUT


@pytest.mark.parametrize("parent_name", ["pets", "dog"])
def test_resume_keeps_the_class_indices_of_a_run_with_a_parent_category(monkeypatch, parent_name):
    path = write_roboflow_coco("set") / "_annotations.coco.json"
    document = json.loads(path.read_text())
    children = [row | {"supercategory": parent_name} for row in document["categories"]]
    parent = {"id": 0, "name": parent_name, "supercategory": "none"}
    write_json(path, document | {"categories": [parent, *children]})
    write_legacy_run(2, "set"), write_file("run/state.safetensors", "")
    class_names = list(dict.fromkeys([parent_name, "cat", "dog"]))  # as version 0.2.0 read them
    settings = json.loads(Path("run/settings.json").read_text())
    write_json("run/settings.json", settings | {"class_names": class_names})
    fitting = SimpleNamespace(fit=lambda *arguments: ("run", arguments[-2:], []))
    monkeypatch.setitem(sys.modules, "keras_yolo.workflows.fitting", fitting)
    expected = (class_names.index("cat"), class_names.index("dog"))
    for split in keras_yolo.train(out="run", resume=True).best:
        assert split.class_names == class_names
        assert {tuple(sample.labels) for sample in split.samples} == {expected}


@pytest.mark.parametrize("has_new_image", [False, True])
def test_export_verification_excludes_or_names_training_images(capsys, has_new_image):
    train, val = training_splits([open_dataset(write_flat_voc("set", 8))])
    write_flat_voc("other/train", 1), write_flat_voc("other/val", 1 + has_new_image)
    shutil.copy(train.samples[0].source, "other/val/p0.jpg")
    datasets, record = [open_dataset("other")], splits.record_splits(train, val)
    split, _ = select_verification_split(datasets, datasets[0].split("val"), record, None)
    assert get_file_names(split) == {"p1.jpg" if has_new_image else "p0.jpg"}
    output = capsys.readouterr().out
    assert "not the model's validation score" in output
    assert ("include training images" in output) != has_new_image


def test_resume_without_a_checkpoint_is_refused_and_changes_nothing(cli):
    run = Path(shutil.copytree(FIXTURES / "run-format-1", "run"))
    (run / "state.safetensors").unlink()
    shutil.copy(run / "best.keras", "tiny.keras")  # the run's initial weights: a restart could work
    expected = {path: path.read_bytes() for path in run.iterdir()}
    status, _, errors = cli("train", "--resume", "--out", run)
    assert status == 2 and "state.safetensors: the checkpoint is missing" in errors
    assert {path: path.read_bytes() for path in run.iterdir()} == expected


@pytest.mark.parametrize("results", ["report", "report/detections.json"])
@pytest.mark.parametrize("data", ["a", ["a", "b"]])
def test_results_of_a_report_give_the_same_metrics(model, results, data):
    write_flat_voc("a", 30, [CAT, ("dog", 45, 8, 90, 72)]), write_flat_voc("b", 30, [CAT])
    model.record_training(*([data] if isinstance(data, str) else data))
    expected = keras_yolo.evaluate(model.path, data, split="val", out="report")
    actual = keras_yolo.evaluate(results=results, data=data)
    assert (actual.images, actual.mAP, actual.overall) == (expected.images, 1, expected.overall)
    with pytest.raises(UserError, match="lacks"):
        keras_yolo.evaluate(results=results, data=write_flat_voc("other", 2))


def test_results_of_a_report_without_an_image_list_use_the_hold_out():
    _, val = training_splits([open_dataset(write_flat_voc("set", 30, [CAT]))])
    lines = (f"{sample.id} 0.9 11 21 50 60\n" for sample in val.samples)
    write_file("report/comp4_det_held-out-val_cat.txt", "".join(lines))
    assert keras_yolo.evaluate(results="report", data="set").mAP == 1
