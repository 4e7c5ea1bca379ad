"""Every file is used or reported, and no label reaches another image."""

import io
import os
import random
from pathlib import Path

import pytest
from builders import (
    CAT,
    DOG,
    SIZE,
    format_voc_xml,
    format_yolo_txt,
    read_objects,
    write_file,
    write_flat_voc,
    write_image,
)
from label_files import DOCUMENT_FORMATS, format_coco, format_labelme_boxes
from PIL import Image

from keras_yolo import UserError, open_dataset

STEMS = [
    *("3", "03", "a", "A", "a.b", "a b", "scan 1", "test", "train", "val_2", "license_plate"),
    *("readme", "labels", "a.txt", "x.jpg", "café", "猫", "100%", "[1]", "a,b", "-1", "a#b"),
]
DIRECTORIES = [
    *("cam1", "cam2", "cam1/night", "train", "valid", "test", "bus", "train_station", "test tube"),
    *("new batch", "Pop(art)", "train/cam1", "valid/cam1", "données", ""),
]
PER_IMAGE_FORMATS = {
    "VOC XML": (".xml", lambda objects, name: format_voc_xml(objects)),
    "LabelMe JSON": (".json", format_labelme_boxes),
    "YOLO txt": (".txt", lambda objects, name: format_yolo_txt(objects)),
}
PER_IMAGE_LAYOUTS = [("{}", "{}"), ("images/{}", "labels/{}"), ("{}/images", "{}/labels")]
SEED_COUNT = int(os.environ.get("KERAS_YOLO_TREE_COUNT", 25))
_buffer = io.BytesIO()
Image.new("L", SIZE).save(_buffer, "PNG")


def generate_tree(format_name, rng):
    """Write a dataset with deleted files. Return each image's own objects and the intact images."""
    image_pattern, label_pattern = rng.choice(PER_IMAGE_LAYOUTS)
    has_one_document, stems = rng.random() < 0.5, rng.sample(STEMS, 5)
    expected, intact, documents = {}, set(), {}
    for directory in rng.sample(DIRECTORIES, rng.randint(1, 4)):
        image_rate, label_rate = rng.choices([1, 0.7, 0], [5, 4, 1], k=2)
        for stem in rng.sample(stems, 3):
            name = stem + rng.choice([".png", ".PNG"])
            image = Path("set", image_pattern.format(directory).lstrip("/"), name).absolute()
            objects = expected[str(image)] = [("cat", len(expected), 10, 90, 50)]
            has_image, has_label = rng.random() < image_rate, rng.random() < label_rate
            if len(expected) == 1 or (has_image and has_label):
                has_image = has_label = True
                intact.add(str(image))
            if has_image:
                write_file(image, _buffer.getvalue())
            if has_label and format_name in PER_IMAGE_FORMATS:
                suffix, format_label = PER_IMAGE_FORMATS[format_name]
                label = Path("set", label_pattern.format(directory).lstrip("/"), stem + suffix)
                write_file(label, format_label(objects, name))
            elif has_label:
                base = Path("set").absolute() if has_one_document else image.parent
                documents.setdefault(base, {})[image.relative_to(base).as_posix()] = objects
    for base, by_image in documents.items():
        suffix, format_document = DOCUMENT_FORMATS[format_name]
        write_file(base / f"_annotations{suffix}", format_document(by_image))
    write_file("set/obj.names", "cat\ndog\n")
    return expected, intact


@pytest.mark.parametrize("format_name", [*PER_IMAGE_FORMATS, *DOCUMENT_FORMATS])
def test_generated_trees_are_accounted_for(format_name, tmp_path, monkeypatch):
    for seed in range(SEED_COUNT):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        expected, intact = generate_tree(format_name, random.Random(f"{format_name}{seed}"))
        dataset = open_dataset("set")
        samples = {s.source: s for n in dataset.split_names for s in dataset.split(n).samples}
        report = dataset.problems.summary()
        assert dataset.format == format_name, seed
        for path, sample in samples.items():
            if len(sample.boxes) or path in intact:
                assert sample.boxes.round().tolist() == [list(expected[path][0][1:])], (seed, path)
        assert intact <= samples.keys(), (seed, report)
        for path in set(filter(os.path.exists, expected)) - samples.keys():
            assert path in report, seed
        if format_name in PER_IMAGE_FORMATS:
            labels = Path("set").absolute().rglob("*" + PER_IMAGE_FORMATS[format_name][0])
            unreported = [label for label in labels if str(label) not in report]
            assert len(unreported) <= len(intact) <= dataset.count_files()["label files"][1], seed


def write_yolo(*paths, image="{}.jpg", label="{}.txt", objects=(CAT,)):
    for path in paths:
        write_image("set/" + image.format(path))
        write_file("set/" + label.format(path), format_yolo_txt(objects))
    write_file("set/obj.names", "cat\ndog\n")


def test_accounting_reports_files_that_a_reader_drops(monkeypatch):
    from keras_yolo.datasets.formats import per_image

    read_entries = per_image.read_entries
    monkeypatch.setattr(per_image, "read_entries", lambda *args: list(read_entries(*args))[1:])
    actual, problems = read_objects(write_flat_voc("set", 2))
    assert list(actual) == ["p1"] and "p0.jpg" in problems and "p0.xml" in problems


@pytest.mark.parametrize("class_name", ["train", "train_station", "test tube", "validation-stamp"])
def test_class_directory_is_not_a_split(class_name):
    for name in ("bus", "car", class_name):
        write_flat_voc(f"set/{name}", 1)
    assert open_dataset("set").split_names == ["all"]
    assert open_dataset("set", "classify").split("all").class_names == ["bus", "car", class_name]


@pytest.mark.parametrize(("object_name", "splits"), [("test", ["all"]), ("bus", ["all", "test"])])
def test_labels_decide_whether_test_is_a_class(object_name, splits):
    (
        write_flat_voc("set/bus", 1, [("bus", *CAT[1:])]),
        write_flat_voc("set/test", 1, [(object_name, *CAT[1:])]),
    )
    assert open_dataset("set").split_names == splits


def test_cvat_yolo_subsets_with_equal_file_names():
    for subset, objects in {"Train": [CAT], "Validation": [DOG]}.items():
        label = f"obj_{subset}_data/{{}}.txt"
        write_yolo("a", image=f"images/{subset}/{{}}.jpg", label=label, objects=objects)
        write_file(f"set/{subset}.txt", f"data/obj_{subset}_data/a.jpg")
    assert [read_objects("set", split) for split in ("train", "val")] == [
        ({"a": [CAT]}, ""),
        ({"a": [DOG]}, ""),
    ]


def test_unassigned_directory_is_reported_without_reading_it():
    write_yolo("train/a", "valid/b", "new_batch/c")
    assert "new_batch/c.jpg: outside the named splits" in read_objects("set", "train")[1]
    write_file("set/data.yaml", "train: train\nval: valid\nnames: [cat, dog]")
    assert "new_batch/c.jpg: no split in data.yaml has it" in read_objects("set", "train")[1]


def test_labels_named_like_lists_and_notes():
    names = ["test", "train", "classes", "labels", "README", "license_plate"]
    write_yolo(*names)
    write_yolo("val", objects=())
    write_file("set/LICENSE.txt", "Apache 2.0")
    assert read_objects("set") == (dict.fromkeys(names, [CAT]) | {"val": []}, "")


def test_labels_in_a_directory_of_any_name():
    write_yolo("a", "b", image="images/{}.jpg", label="obj_train_data/{}.txt")
    write_file("set/obj_train_data/gone.txt", format_yolo_txt())
    write_file(
        "set/train.txt", "".join(f"data/obj_train_data/{n}.jpg\n" for n in ("a", "b", "gone"))
    )
    actual, problems = read_objects("set", "train")
    assert actual == {"a": [CAT], "b": [CAT]} and "gone.txt: its image was not found" in problems


def test_flat_labels_for_images_in_subdirectories():
    for name in ("cam1/a", "cam2/b", "cam1/c", "cam2/c"):
        write_image(f"set/JPEGImages/{name}.jpg")
        write_file(f"set/Annotations/{Path(name).name}.xml", format_voc_xml())
    actual, problems = read_objects("set")
    assert actual == {"a": [CAT], "b": [CAT]} and "c.xml: fits both" in problems


def test_conflicting_label_files_skip_the_image():
    write_flat_voc("set", 3)
    write_file("set/Annotations/p0.xml", format_voc_xml([DOG]))
    write_file("set/Annotations/p1.xml", format_voc_xml([CAT, DOG]))
    actual, problems = read_objects("set")
    assert list(actual) == ["p1", "p2"] and "both fit" in problems and "is a copy" in problems


def test_label_in_another_format_does_not_make_a_background_image():
    write_yolo("a", "b", "c")
    write_image("set/d.jpg"), write_file("set/d.xml", format_voc_xml())
    actual, problems = read_objects("set")
    assert list(actual) == ["a", "b", "c"] and "d.xml is not YOLO txt" in problems


@pytest.mark.parametrize("format_name", DOCUMENT_FORMATS)
def test_missing_image_is_not_replaced_by_a_file_of_the_same_name(format_name):
    suffix, format_document = DOCUMENT_FORMATS[format_name]
    for name in ("cam1/4", "cam2/3"):
        write_image(f"set/images/{name}.jpg")
    write_file(f"set/labels{suffix}", format_document({"cam1/3.jpg": [CAT], "cam1/4.jpg": [DOG]}))
    actual, problems = read_objects("set")
    assert actual == {"4": [DOG]} and "cam1/3.jpg: its image was not found" in problems


def test_document_for_each_image():
    names = ["test", "train_1", *(f"f{index}" for index in range(60))]
    for name in names:
        write_file(f"set/{name}.png", _buffer.getvalue())
        write_file(f"set/{name}.json", format_coco({f"{name}.png": [] if name == "f0" else [CAT]}))
    write_file("set/f1.json", format_coco({"f1.png": [CAT]})[:-9])
    actual, problems = read_objects("set")
    assert actual == {name: [CAT] for name in names if name != "f1"} | {"f0": []}
    assert "f1.json: broken JSON" in problems and "f1.png" in problems


def test_large_document_is_parsed_on_first_use(monkeypatch):
    monkeypatch.setattr("keras_yolo.datasets.formats.documents.MAX_EAGER_BYTES", 0)
    for name in ("train", "val", "extra"):
        write_image(f"set/images/{name}1.jpg")
    write_file("set/val.json", format_coco({"val1.jpg": [CAT]}))
    write_file("set/train.json", format_coco({"train1.jpg": [DOG]}))
    dataset = open_dataset("set")
    assert len(dataset.split("val")) == 1 and not dataset.problems.summary()
    assert len(dataset.split("train")) == 1
    assert [Path(path).name for path in dataset.problems.paths] == ["extra1.jpg"]


def test_hidden_and_unlistable_files_are_reported():
    (
        write_flat_voc("set", 1),
        write_flat_voc("set/.old", 1),
        write_image("set/.b.jpg"),
        write_file("set/._p0.jpg", ""),
    )
    os.symlink("nowhere.jpg", "set/link.jpg")
    actual, problems = read_objects("set")
    assert list(actual) == ["p0"] and "._p0" not in problems
    assert ".old: is hidden" in problems and ".b.jpg" in problems and "link.jpg" in problems


def test_class_lists_are_not_splits():
    write_flat_voc("set/data", 2)
    for name in ("bus", "train"):
        write_file(f"set/ImageSets/Main/{name}.txt", "p0.jpg 1\np1.jpg -1\n")
    write_file("set/ImageSets/Main/car.txt", "")
    assert open_dataset("set").split_names == ["all"]


def test_line_ending_in_a_number_is_a_name():
    for name in ("scan", "scan 1"):
        write_image(f"set/{name}.jpg"), write_file(f"set/{name}.xml", format_voc_xml())
    write_file("set/train.txt", "scan 1\n")
    assert list(read_objects("set", "train")[0]) == ["scan 1"]


@pytest.mark.parametrize("length", [-9, 0])
def test_unreadable_document_fails_only_its_split(length):
    for name in ("train", "test"):
        write_image(f"set/{name}/a.jpg")
        write_file(
            f"set/{name}/labels.json",
            format_coco({"a.jpg": [CAT]})[: length if name == "test" else None],
        )
    assert read_objects("set", "train")[0] == {"a": [CAT]}
    with pytest.raises(UserError, match="test/labels.json: broken JSON"):
        read_objects("set", "test")
