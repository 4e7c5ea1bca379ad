"""Paths in a dataset that lead out of it."""

import os
import shutil
from pathlib import Path

import pytest
from builders import CAT, DOG, format_yolo_txt, read_objects, write_file, write_image
from label_files import format_coco, format_label_studio

from keras_yolo import UserError, load_training_splits, open_dataset

NAMES = "names: [cat, dog]\n"


def write_split(directory, *names, objects=(CAT,)):
    for name in names:
        write_image(f"{directory}/images/{name}.jpg")
        write_file(f"{directory}/labels/{name}.txt", format_yolo_txt(objects))


def list_sources(data, split):
    return [os.path.relpath(sample.source) for sample in open_dataset(data).split(split).samples]


@pytest.mark.parametrize(
    "config",
    [
        "path: {0}\ntrain: train/images",
        "train: {0}/train/images",
        "path: ../original\ntrain: train/images",
        "path: {0}\ntrain: train.txt",
    ],
)
def test_copy_uses_its_own_images(config, tmp_path):
    write_split("original/train", "a")
    write_file("original/train.txt", str(tmp_path / "original/train/images/a.jpg"))
    write_file("original/data.yaml", NAMES + config.format(tmp_path / "original"))
    shutil.copytree("original", "copy")
    assert list_sources("copy", "train") == ["copy/train/images/a.jpg"]


def test_split_that_an_export_lacks_is_not_taken_from_its_parent():
    write_split("valid", "other"), write_split("set/train", "a", "b")
    write_file("set/data.yaml", NAMES + "train: ../train/images\nval: ../valid/images")
    train, val = load_training_splits("set")
    assert sorted(sample.id for sample in [*train.samples, *val.samples]) == ["a", "b"]
    assert "missing split" in read_objects("set", "train")[1]


def test_images_outside_the_root_are_used_and_reported(tmp_path):
    write_split("set", "a"), write_split("elsewhere", "b")
    write_file("set/data.yaml", f"{NAMES}train: images\nval: {tmp_path}/elsewhere/images")
    actual, problems = read_objects("set", "val")
    assert actual == {"b": [CAT]} and "elsewhere/images/b.jpg: used, but not under" in problems


def test_coco_paths_that_leave_the_root(tmp_path):
    for name in ("original/images/a", "original/images/b", "set/images/a"):
        write_image(f"{name}.jpg")
    by_image = {f"{tmp_path}/original/images/a.jpg": [CAT], "../original/images/b.jpg": [DOG]}
    write_file("set/labels.json", format_coco(by_image))
    assert list_sources("set", "all") == ["set/images/a.jpg", "original/images/b.jpg"]
    assert "b.jpg: used, but not under" in read_objects("set")[1]


@pytest.mark.parametrize("route", ["list", "linked list", "mixed list", "label", "class names"])
def test_foreign_text_is_never_printed(cli, tmp_path, route):
    private = write_file(tmp_path / "private.txt", "confidential line\n")
    write_split("set", "a", "b")
    train = {"list": private, "mixed list": private, "linked list": "list.txt"}.get(route, "images")
    if route == "mixed list":
        write_file(private, f"confidential line\n{tmp_path}/set/images/a.jpg\n")
    if route != "class names":
        write_file("set/data.yaml", f"{NAMES}train: {train}")
    links = {"linked list": "list.txt", "label": "labels/a.txt", "class names": "classes.txt"}
    if route in links:
        Path("set", links[route]).unlink(missing_ok=True)
        Path("set", links[route]).symlink_to(private)
    _, output, errors = cli("check", "set")
    text = output + errors + "".join(path.read_text() for path in tmp_path.glob("runs/*/*.txt"))
    assert "confidential" not in text and links.get(route, "private.txt") in text


@pytest.mark.parametrize("path", [r"C:\Users\me\images", r"D:\new\train", "D:\\data\\"])
def test_double_quoted_windows_path(path):
    write_file("set/data.yaml", f'{NAMES}train: "{path}"\n')
    with pytest.raises(UserError, match="single quotes, or with forward slashes"):
        open_dataset("set")


def test_images_on_another_windows_drive(tmp_path, monkeypatch):
    def raise_across_drives(*paths):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    write_split("set/train", "a"), write_split("drive/extra", "a", objects=[DOG])
    write_file("set/data.yaml", f"{NAMES}train: [train/images, {tmp_path}/drive/extra/images]")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", raise_across_drives)
        patch.setattr(os.path, "commonpath", raise_across_drives)
        samples = open_dataset("set").split("train").samples
    assert [s.id for s in samples] == ["set/train/images/a.jpg", "drive/extra/images/a.jpg"]


@pytest.mark.parametrize("value", ["Valid/Images", "val/images", "validation/images"])
def test_split_path_differs_in_letter_case_or_spelling(value):
    write_split("set/train", "a"), write_split("set/valid", "b")
    write_file("set/data.yaml", f"{NAMES}train: train/images\nval: {value}")
    assert list_sources("set", "val") == ["set/valid/images/b.jpg"]


def test_roboflow_export_without_splits():
    write_split("set/export", "a")
    write_file("set/data.yaml", NAMES + "train: ../train/images\nval: ../valid/images")
    assert list_sources("set", "all") == ["set/export/images/a.jpg"]


def test_model_configuration_is_not_a_dataset_configuration():
    write_split("set/train", "a")
    (
        write_file("set/pets.yaml", NAMES + "train: train/images"),
        write_file("set/m.yaml", "nc: 80\nbackbone: []"),
    )
    assert list_sources("set", "train") == ["set/train/images/a.jpg"]


def test_cvat_coco_subsets_with_equal_file_names():
    for subset, objects in (("day", [CAT]), ("night", [CAT, DOG])):
        write_image(f"set/images/{subset}/a.jpg")
        write_file(f"set/annotations/instances_{subset}.json", format_coco({"a.jpg": objects}))
    samples = open_dataset("set").split("all").samples
    assert {Path(s.source).parent.name: len(s.labels) for s in samples} == {"day": 1, "night": 2}


def test_qualified_document_of_an_image_named_like_a_split():
    for name in ("a", "test_1", "train_1"):
        (
            write_image(f"set/{name}.jpg"),
            write_file(f"set/{name}_coco.json", format_coco({f"{name}.jpg": [CAT]})),
        )
    assert list_sources("set", "all") == ["set/a.jpg", "set/test_1.jpg", "set/train_1.jpg"]


def test_label_studio_data_directory():
    write_image("set/media/upload/3/0123abcd-a.jpg")
    write_file(
        "set/export/p.json", format_label_studio({"0123abcd-a.jpg": [CAT]}, "/data/upload/3/{}")
    )
    assert list_sources("set", "all") == ["set/media/upload/3/0123abcd-a.jpg"]
