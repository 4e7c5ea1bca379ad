"""A dataset gives the same objects in the directory layout of each labelling tool."""

import os
import shutil

import pytest
from builders import (
    CAT,
    DOG,
    build_coco_document,
    format_voc_xml,
    format_yolo_txt,
    read_objects,
    write_file,
    write_image,
    write_json,
)
from hypothesis import given
from hypothesis import strategies as st

from keras_yolo import UserError, open_dataset

TRAIN = {"a": [CAT, DOG], "b": [("dog", 0.25, 0.5, 99.75, 79.5)], "c": []}
VAL = {"d": [DOG]}


def write_per_image_labels(image, label, text, splits):
    for split, images in zip(("train", "valid"), splits, strict=True):
        for name, objects in images.items():
            write_image("set/" + image.format(split=split, name=name))
            write_file("set/" + label.format(split=split, name=name), text(objects))


def write_split_lists(path, line, splits):
    for split, images in zip(("train", "val"), splits, strict=True):
        write_file(
            "set/" + path.format(split=split), "".join(line.format(n) + "\n" for n in images)
        )


def write_devkit(*splits):
    write_per_image_labels(
        "VOC2007/JPEGImages/{name}.jpg", "VOC2007/Annotations/{name}.xml", format_voc_xml, splits
    )
    write_split_lists("VOC2007/ImageSets/Main/{split}.txt", "{}", splits)
    write_split_lists("VOC2007/ImageSets/Main/cat_{split}.txt", "{} -1", splits)
    write_file("set/VOC2007/ImageSets/Segmentation/val.txt", "a\n")
    write_image("set/VOC2007/SegmentationClass/a.png")


def write_voc_split_directories(*splits):
    write_per_image_labels("{split}/{name}.JPG", "{split}/{name}.XML", format_voc_xml, splits)


def write_voc_sibling_directories(*splits):
    write_per_image_labels(
        "{split}/Fotos/{name}.png", "{split}/boxes/{name}.xml", format_voc_xml, splits
    )


def write_people_art(*splits):
    write_per_image_labels(
        "JPEGImages/Pop(art)/{name}.jpg",
        "Annotations/Pop(art)/{name}.jpg.xml",
        format_voc_xml,
        splits,
    )
    for split, images in zip(("train", "val"), splits, strict=True):
        lines = [f"Pop(art)/{name}.jpg {1 if images[name] else -1}\n" for name in images]
        write_file(f"set/Annotations/person_{split}.txt", "".join(lines))
    for name in (name for images in splits for name in images if not images[name]):
        os.remove(f"set/Annotations/Pop(art)/{name}.jpg.xml")


def write_roboflow_yolo(*splits):
    write_per_image_labels(
        "{split}/images/{name}.jpg", "{split}/labels/{name}.txt", format_yolo_txt, splits
    )
    write_file(
        "set/data.yaml", "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: [cat, dog]"
    )


def write_ultralytics_yolo(*splits):
    write_per_image_labels(
        "images/{split}/{name}.jpg", "labels/{split}/{name}.txt", format_yolo_txt, splits
    )
    config = "path: ../datasets/set\ntrain: [images/train]\nvalidation: images/valid\ntest:\n"
    write_file("set/pets.yml", config + "names:\n  1: dog\n  0: cat\n")


def write_yolo_lists(*splits):
    write_per_image_labels("images/{name}.jpg", "labels/{name}.txt", format_yolo_txt, splits)
    write_split_lists("{split}.txt", "./images/{}.jpg", splits)
    write_file("set/data.yaml", "train: train.txt\nval: val.txt\nnames: [cat, dog]")


def write_labelimg_yolo(*splits):
    write_per_image_labels("{split}/{name}.jpg", "{split}/{name}.txt", format_yolo_txt, splits)
    write_file("set/train/classes.txt", "cat\ndog\n")


def write_darknet(*splits):
    write_per_image_labels("obj/{name}.jpg", "obj/{name}.txt", format_yolo_txt, splits)
    write_split_lists("{split}_list.txt", "data/obj/{}.jpg", splits)
    write_file(
        "set/obj.data", "classes = 2\ntrain = data/train_list.txt\nvalid = data/val_list.txt\n"
    )
    write_file("set/obj.names", "cat\ndog\n")


def write_coco(directory, document, splits):
    for split, images in zip(("train", "val"), splits, strict=True):
        for name in images:
            write_image(f"set/{directory.format(split)}/{name}.jpg")
        by_file = {f"{name}.jpg": objects for name, objects in images.items()}
        write_json("set/" + document.format(split), build_coco_document(by_file))


def write_official_coco(*splits):
    write_coco("{}2017", "annotations/instances_{}2017.json", splits)
    write_json("set/annotations/captions_val2017.json", {"images": [{"file_name": "d.jpg"}]})


def write_roboflow_coco(*splits):
    write_coco("{}", "{}/_annotations.coco.json", splits)


LAYOUTS = [
    *(write_devkit, write_voc_split_directories, write_voc_sibling_directories, write_people_art),
    *(
        write_roboflow_yolo,
        write_ultralytics_yolo,
        write_yolo_lists,
        write_labelimg_yolo,
        write_darknet,
    ),
    *(write_official_coco, write_roboflow_coco),
]


@pytest.mark.parametrize("write_layout", LAYOUTS)
def test_every_layout_round_trips(write_layout, tmp_path):
    write_layout(TRAIN, VAL)
    write_file("set/README.roboflow.txt", "Exported on a Monday.")
    write_file("set/train/._a.jpg", "Finder's notes")
    before = sorted(tmp_path.rglob("*"))
    assert read_objects("set", "train")[0] == TRAIN
    assert read_objects("set", "Validation")[0] == VAL
    assert "skipped" not in read_objects("set", "train")[1]
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("write_layout", LAYOUTS)
def test_bom_crlf_and_tabs_are_accepted(write_layout, tmp_path):
    write_layout(TRAIN, VAL)
    for path in tmp_path.rglob("*.*"):
        if path.suffix.lower() not in (".jpg", ".png"):
            text = path.read_text().replace("\n", " \r\n\r\n")
            write_file(
                path, "\ufeff" + (text.replace(" ", "\t") if path.suffix == ".txt" else text)
            )
    assert read_objects("set", "train")[0] == TRAIN


@st.composite
def generate_object(draw):
    left, right = sorted(draw(st.lists(st.integers(0, 50), min_size=2, max_size=2, unique=True)))
    top, bottom = sorted(draw(st.lists(st.integers(0, 64), min_size=2, max_size=2, unique=True)))
    return (draw(st.sampled_from(["cat", "dog"])), left * 2, top * 1.25, right * 2, bottom * 1.25)


@given(st.sampled_from(LAYOUTS), st.lists(generate_object(), min_size=1, max_size=5, unique=True))
def test_random_boxes_round_trip_in_every_layout(write_layout, drawn):
    shutil.rmtree("set", ignore_errors=True)
    write_layout({"a": drawn}, VAL)
    assert read_objects("set", "train")[0] == {"a": drawn}


def test_label_document_opens_its_dataset():
    write_official_coco(TRAIN, VAL)
    assert read_objects("set/annotations/instances_val2017.json", "val")[0] == VAL


def test_the_same_file_name_in_two_splits_is_two_images():
    write_voc_sibling_directories({"a": [CAT]}, {"a": [DOG]})
    assert read_objects("set", "train")[0] == {"a": [CAT]}
    assert read_objects("set", "val")[0] == {"a": [DOG]}


def test_missing_image_is_not_resolved_in_another_split():
    write_official_coco({"a": [CAT], "b": [CAT]}, {"a": [DOG]})
    os.remove("set/train2017/a.jpg")
    actual, problems = read_objects("set", "train")
    assert list(actual) == ["b"] and "a.jpg: its image was not found" in problems


def test_devkit_years_are_joined():
    for year, name in ((2007, "a"), (2012, "b")):
        write_image(f"kit/VOC{year}/JPEGImages/{name}.jpg")
        write_file(f"kit/VOC{year}/Annotations/{name}.xml", format_voc_xml())
        write_file(f"kit/VOC{year}/ImageSets/Main/trainval.txt", name)
    assert read_objects("kit", "trainval")[0] == {"a": [CAT], "b": [CAT]}


def test_unknown_format_error_lists_files_and_supported_formats():
    write_image("set/a.jpg")
    write_file("set/boxes.csv", "a.jpg,1,2,3,4")
    with pytest.raises(UserError, match=r"1 \.jpg, 1 \.csv.*VOC XML.*COCO JSON.*YOLO txt"):
        open_dataset("set")


@pytest.mark.parametrize(
    ("name", "format", "sizes"),
    [
        ("bccd", "VOC XML", (205, 87)),
        ("chess-yolo", "YOLO txt", (202, 58)),
        ("chess-coco", "COCO JSON", (16, 8)),
    ],
)
def test_real_datasets(real_data, name, format, sizes):
    dataset = open_dataset(real_data / name)
    assert (dataset.format, len(dataset.split("train")), len(dataset.split("val"))) == (
        format,
        *sizes,
    )
