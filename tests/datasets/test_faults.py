"""Faults in label files: each is repaired or skipped, and named."""

import pytest
from builders import (
    CAT,
    DOG,
    build_coco_document,
    format_voc_xml,
    format_yolo_txt,
    read_objects,
    write_file,
    write_flat_voc,
    write_image,
    write_json,
)
from PIL import Image

from keras_yolo import UserError, open_dataset


def read_voc_image(xml, **image_options):
    write_image("set/a.jpg", **image_options)
    write_file("set/a.xml", xml)
    return read_objects("set")


def format_raw_box(**corners):
    tags = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners.items())
    return f"<annotation><object><name>cat</name><bndbox>{tags}</bndbox></object></annotation>"


def test_swapped_corners_are_sorted():
    actual, problems = read_voc_image(format_raw_box(xmin=50, ymin=60, xmax=11, ymax=21))
    assert actual == {"a": [CAT]} and "swapped corners" in problems and "a.xml" in problems


def test_equal_voc_corners_are_one_pixel_and_zero_is_the_edge():
    assert read_voc_image(format_raw_box(xmin=5, ymin=0, xmax=5, ymax=9))[0]["a"] == [
        ("cat", 4, 0, 5, 9)
    ]


def test_float_coordinates_in_any_order():
    actual, _ = read_voc_image(format_raw_box(ymax="60.0", xmax=50.5, ymin=21, xmin=" 12.5 "))
    assert actual["a"] == [("cat", 11.5, 20, 50.5, 60)]


def test_box_outside_the_image_is_excluded_from_targets():
    _, problems = read_voc_image(
        format_voc_xml([("cat", 120, 0, 130, 9), ("cat", 90, 40, 130, 80)])
    )
    [sample] = open_dataset("set").split("all").samples
    assert sample.build_targets().tolist() == [pytest.approx([0.9, 0.5, 1, 1, 0])]
    assert "empty box" in problems and "overhanging" in problems


@pytest.mark.parametrize("size", [(0, 0), None, (640, 480)])
def test_image_size_overrides_declared_size(size):
    actual, problems = read_voc_image(format_voc_xml(size=size))
    assert actual == {"a": [CAT]} and open_dataset("set").split("all").samples[0].size == (100, 80)
    assert ("wrong size" in problems) == (size is not None)


def test_parts_are_ignored_and_difficult_flag_is_read():
    part = "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    assert read_voc_image(format_voc_xml().replace("<object>", "<object>" + part))[0] == {
        "a": [CAT]
    }
    [sample] = open_dataset("set").split("all").samples
    assert sample.difficult.tolist() == [True] and not len(sample.build_targets())


def test_filename_tag_is_a_fallback_for_pairing():
    write_image("set/b.jpg")
    write_file("set/export-7.xml", format_voc_xml([DOG], extra="<filename>b</filename>"))
    actual, _ = read_voc_image(format_voc_xml(extra="<filename>b.jpg</filename>"))
    assert actual == {"a": [CAT], "b": [DOG]}


def test_ambiguous_label_is_reported():
    write_image("set/a.png")
    write_flat_voc("set", 1)
    actual, problems = read_voc_image(format_voc_xml())
    assert list(actual) == ["p0"] and "fits both" in problems


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("<annotation><object>", "broken XML"),
        (format_raw_box(xmin="1,500", ymin=1, xmax=9, ymax=9), "1,500"),
        (format_raw_box(xmin="nan", ymin=1, xmax=9, ymax=9), "finite"),
        (
            '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><annotation>&y;</annotation>',
            "entities",
        ),
        (format_voc_xml([CAT] * 10_001), "limit of 10000 objects"),
    ],
    ids=["broken", "comma", "nan", "entities", "too many"],
)
def test_malformed_label_file_is_skipped_and_reported(xml, cause):
    write_flat_voc("set", 1)
    actual, problems = read_voc_image(xml)
    assert list(actual) == ["p0"] and "a.xml" in problems and cause in problems


def test_truncated_image_is_reported_before_training():
    path = write_flat_voc("set", 2) / "p1.jpg"
    write_file(path, path.read_bytes()[:-200])
    actual, problems = read_objects("set")
    assert list(actual) == ["p0"] and "p1.jpg: damaged" in problems


def build_rotation_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # The upright image is the stored one rotated clockwise.
    return exif


def test_labels_in_upright_coordinates_are_unchanged():
    actual, problems = read_voc_image(format_voc_xml(size=(80, 100)), exif=build_rotation_exif())
    assert actual == {"a": [CAT]} and "EXIF orientation: 1" in problems


def test_labels_in_stored_coordinates_follow_exif_orientation():
    actual, problems = read_voc_image(format_voc_xml(size=(100, 80)), exif=build_rotation_exif())
    assert actual == {"a": [("cat", 20, 10, 60, 50)]} and "sideways" in problems


def test_background_images_count_and_a_split_without_labels_is_an_error():
    write_image(write_flat_voc("set/train", 1) / "empty.jpg")
    write_image("set/val/x.jpg")
    actual, problems = read_objects("set", "train")
    assert actual["empty"] == [] and "no label file: 1" in problems
    assert not open_dataset("set").split("val").labelled
    with pytest.raises(UserError, match=r"'val' has no labelled object. Expected \.xml"):
        open_dataset("set").load_labelled_split("val")


def read_yolo_dataset(rows=None, config="names: [cat, dog]", train="train/images"):
    for name, text in {"a": rows or format_yolo_txt(), "b": format_yolo_txt()}.items():
        write_image(f"set/train/images/{name}.jpg")
        write_file(f"set/train/labels/{name}.txt", text)
    write_file("set/data.yaml", f"train: {train}\n{config}")
    return read_objects("set", "train")


def test_polygons_are_detected_per_row_and_duplicates_are_removed():
    actual, _ = read_yolo_dataset(format_yolo_txt() * 2 + "1 0.4 0.5 0.9 0.1 0.6 0.75\n")
    assert actual["a"] == [CAT, ("dog", 40, 8, 90, 60)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 .5 .5 .1 .1 .9 .9 .9", "8 columns"),
        ("2 .5 .5 .1 .1", "class 2"),
        ("0 50 40 9 9", "fraction"),
        ("cat .5 .5 .1 .1", "is not numbers"),
    ],
)
def test_malformed_row_is_reported_with_its_line_number(row, cause):
    actual, problems = read_yolo_dataset(format_yolo_txt() + row)
    assert list(actual) == ["b"] and "a.txt, line 2" in problems and cause in problems


def test_foreign_absolute_path_is_relocated():
    actual, problems = read_yolo_dataset(train=r"D:\work\pets\train\images")
    assert actual["a"] == [CAT] and "moved path" in problems
    with pytest.raises(UserError, match="Tried:.*set/pets/other/images"):
        read_yolo_dataset(train=r"D:\pets\other\images")


def test_yaml_class_names_are_read_as_strings():
    read_yolo_dataset(config="names: [no, 007, 1.10, 猫]")
    assert open_dataset("set").split("train").class_names == ["no", "007", "1.10", "猫"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("names: {0: cat, 2: dog}", "no class 1"),
        ("nc: 3\nnames: [cat, dog]", "`nc` is 3"),
        ("nc: 999999999", "at most"),
        ("names: !!python/object/apply:os.getcwd []", "must list"),
        (BOMB + "names: *a60", "aliases"),
    ],
    ids=["gap", "nc", "huge nc", "code", "bomb"],
)
def test_invalid_class_names_are_refused(config, cause):
    with pytest.raises(UserError, match=cause):
        read_yolo_dataset(config=config)


def read_coco_split(change):
    document = build_coco_document({"a.jpg": [CAT, DOG]}, ids=(("dog", 10), ("cat", 0)))
    change(document)
    write_image("set/a.jpg")
    write_json("set/labels.json", document)
    return open_dataset("set").load_labelled_split("all")


def test_sparse_and_string_ids():
    split = read_coco_split(lambda d: d["annotations"][1].update(image_id="1", category_id="10"))
    assert split.class_names == ["cat", "dog"] and split.category_ids == {"cat": 0, "dog": 10}
    assert split.samples[0].labels.tolist() == [0, 1] and split.samples[0].id == 1


def test_crowd_is_excluded_from_targets():
    split = read_coco_split(lambda d: d["annotations"][0].update(iscrowd=1))
    assert split.samples[0].build_targets()[:, 4].tolist() == [1]
    with pytest.raises(UserError, match="only crowds"):
        read_coco_split(lambda d: [item.update(iscrowd=1) for item in d["annotations"]])


def test_label_file_without_an_image_is_reported():
    write_file(write_flat_voc("set", 1) / "gone.xml", format_voc_xml())
    assert "gone.xml: its image was not found" in read_objects("set")[1]


@pytest.mark.parametrize("name", [None, ""])
def test_a_coco_category_without_a_name_is_refused(name):
    write_image("set/a.jpg")
    write_json("set/labels.json", build_coco_document({"a.jpg": [CAT]}, (("cat", 1), (name, 2))))
    with pytest.raises(UserError, match="category 2 has no name"):
        read_objects("set")
