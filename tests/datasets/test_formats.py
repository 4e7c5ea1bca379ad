"""The variants and shapes of each label format. Images are 100x80."""

import base64
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from builders import (
    CAT,
    DOG,
    SIZE,
    build_coco_document,
    format_voc_xml,
    read_objects,
    write_file,
    write_image,
    write_json,
)
from hypothesis import given
from hypothesis import strategies as st
from label_files import (
    DOCUMENT_FORMATS,
    create_label_studio_annotation,
    create_label_studio_rectangle,
    create_label_studio_result,
    create_labelme_shape,
    format_create_ml,
    format_csv,
    format_cvat_boxes,
    format_cvat_document,
    format_cvat_image,
    format_label_studio,
    format_labelme,
)
from pycocotools import mask as coco_mask

from keras_yolo import UserError, load_training_splits, open_dataset

TURNED_CAT = ("cat", 20, 20, 40, 60)  # the box (10, 30, 50, 50) after a quarter turn


def read_one_image(file_name, content):
    write_image("set/a.jpg")
    write_file(f"set/{file_name}", content)
    actual, problems = read_objects("set")
    return actual.get("a"), problems


@pytest.mark.parametrize("format_name", DOCUMENT_FORMATS)
@pytest.mark.parametrize("document", ["{split}/_annotations", "annotations/{split}_labels"])
def test_document_formats(format_name, document):
    suffix, format_document = DOCUMENT_FORMATS[format_name]
    splits = {"train": {"a": [CAT, DOG], "b c": []}, "valid": {"a": [DOG]}}
    for split, images in splits.items():
        by_image = {
            write_image(f"set/{split}/{n}.jpg").name: objects for n, objects in images.items()
        }
        write_file(
            f"set/{document.format(split=split)}{suffix}", "\ufeff" + format_document(by_image)
        )
    assert open_dataset("set").format == format_name
    assert {split: read_objects("set", split)[0] for split in splits} == splits
    path = f"set/{document.format(split='valid')}{suffix}"
    assert read_objects(path, *open_dataset(path).split_names)[0] == splits["valid"]


@pytest.mark.parametrize("format_name", ["COCO JSON", "Create ML JSON", "TensorFlow CSV"])
def test_normalized_boxes(format_name):
    suffix, format_document = DOCUMENT_FORMATS[format_name]
    content = format_document({"a.jpg": [("cat", 0.1, 0.25, 0.5, 0.75)]})
    assert read_one_image(f"labels{suffix}", content)[0] == [CAT]


@given(st.floats(-360, 360), st.integers(2, 400), st.integers(2, 400))
def test_rotated_shapes_match_opencv(degrees, width, height):
    from keras_yolo.datasets import shapes

    corners = cv2.boxPoints(((50, 70), (width, height), degrees))
    box = shapes.enclose_rotated_box(shapes.convert_center_box(50, 70, width, height), degrees)
    np.testing.assert_allclose(box, [*corners.min(0), *corners.max(0)], atol=0.01)
    outline = cv2.ellipse2Poly((50, 70), (width, height), round(degrees) % 360, 0, 360, 1)
    box = shapes.enclose_ellipse(50, 70, width, height, round(degrees))
    np.testing.assert_allclose(box, [*outline.min(0), *outline.max(0)], atol=0.6)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=7))
def test_run_lengths_match_pycocotools(lengths):
    from keras_yolo.datasets import shapes

    mask = np.repeat(np.arange(len(lengths)) % 2, lengths).astype(np.uint8)
    mask = np.pad(mask, (0, 300 - len(mask))).reshape(20, 15)
    x, y, width, height = coco_mask.toBbox(coco_mask.encode(np.asfortranarray(mask)))
    assert shapes.enclose_run_lengths(lengths, 15) == (x, y, x + width, y + height)


def test_labelme_shapes():
    shapes = [
        create_labelme_shape("corners", [[50, 60], [10, 20]]),
        create_labelme_shape("four corners", [[10, 20], [50, 20], [50, 60], [10, 60]]),
        create_labelme_shape("circle", [[30, 40], [42, 56]], "circle"),
        create_labelme_shape("mask", [[10, 20], [49, 59]], "mask"),
        create_labelme_shape(
            "oriented", [[30, 20], [50, 40], [30, 60], [10, 40]], "oriented_rectangle"
        ),
        create_labelme_shape("parts", [[10, 20], [20, 20], [20, 30]], "polygon", group_id=0),
        create_labelme_shape("parts", [[40, 50], [50, 50], [50, 60]], None, group_id=0),
        create_labelme_shape("nose", [[30, 30]], "point"),
        create_labelme_shape("__ignore__", [[1, 1], [9, 9]]),
    ]
    objects, problems = read_one_image("a.json", format_labelme(shapes, "..\\old\\stale.jpg"))
    names = ["corners", "four corners", "circle", "mask", "oriented", "parts"]
    assert objects == [(name, *CAT[1:]) for name in names] and "ignored shape: 2" in problems


def test_labelme_image_path_and_embedded_image():
    shapes = [create_labelme_shape("cat", [[10, 20], [50, 60]])]
    write_image("set/raw/a.jpg")
    write_file("set/done/first.json", format_labelme(shapes, "..\\raw\\a.jpg"))
    data = base64.b64encode(write_image("b.png").read_bytes()).decode()
    write_file("set/done/b.json", format_labelme(shapes, "b.png", imageData=data))
    assert read_objects("set") == ({"a": [CAT], "b": [CAT]}, "")


def test_cvat_shapes():
    joints = '<points label="1" points="10,20"/><points label="2" points="50,60"/>'
    content = f"""
        <box label="cat" xtl="10" ytl="30" xbr="50" ybr="50" rotation="90.00"/>
        <ellipse label="cat" cx="30" cy="40" rx="20" ry="10" rotation="90.00"/>
        <polygon label="cat" points="10,20;20,20;20,30" group_id="1"/>
        <mask label="cat" rle="0, 2, 1, 1" left="48" top="58" width="2" height="2" group_id="1"/>
        <skeleton label="cat">{joints}<points label="3" outside="1" points="0,0"/></skeleton>
        <polyline label="lane" points="1,1;9,9"/><tag label="day"/>"""
    objects, problems = read_one_image(
        "labels.xml", format_cvat_document(format_cvat_image("a.jpg", content))
    )
    assert objects == [TURNED_CAT, TURNED_CAT, CAT, CAT] and "polyline 'lane'" in problems


def test_cvat_project_has_a_split_for_each_subset():
    images = ""
    for subset, objects in {"Train": [CAT], "Validation": [DOG]}.items():
        write_image(f"set/images/{subset}/a.jpg")
        images += format_cvat_image("a.jpg", format_cvat_boxes(objects), f'subset="{subset}"')
    labels = "<label><name>dog</name></label><label><name>day</name><type>tag</type></label>"
    meta = f"<project><labels>{labels}<label><name>cat</name></label></labels></project>"
    write_file("set/annotations.xml", format_cvat_document(images, meta))
    assert read_objects("set", "train") == ({"a": [CAT]}, "")
    assert read_objects("set", "val") == ({"a": [DOG]}, "")
    assert open_dataset("set").split("val").class_names == ["dog", "cat"]


def test_cvat_video_tracks():
    write_image("set/images/frame_000007.PNG")
    boxes = [
        format_cvat_boxes([CAT]).replace('label="cat"', f'frame="{7 + n}" outside="{n}"')
        for n in (0, 1)
    ]
    write_file(
        "set/annotations.xml", format_cvat_document(f'<track label="cat">{"".join(boxes)}</track>')
    )
    assert read_objects("set") == ({"frame_000007": [CAT]}, "")


def encode_brush(mask):
    """Pack RGBA values as Label Studio does, with one repeated run for each change of value."""
    values = np.repeat(mask.ravel(), 4)
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    for start, length in zip(starts, np.diff(starts, append=len(values)), strict=True):
        bits += f"111{length - 1:016b}{values[start]:08b}"
    return [int(bits[i : i + 8].ljust(8, "0"), 2) for i in range(0, len(bits), 8)]


def test_label_studio_shapes():
    mask = np.zeros(SIZE[::-1], int)
    mask[20:60, 10:50] = 255
    unnamed = create_label_studio_rectangle(*CAT, rectanglelabels=None)
    values = [
        (create_label_studio_rectangle("cat", 40, 20, 80, 40, rotation=90), "rotated"),
        ({"x": 30, "y": 50, "radiusX": 20, "radiusY": 25, "ellipselabels": ["cat"]}, "ellipse"),
        ({"points": [[10, 25], [50, 25], [30, 75]], "polygonlabels": ["cat"]}, "polygon"),
        ({"format": "rle", "rle": encode_brush(mask), "brushlabels": ["cat"]}, "brush"),
        (unnamed, "two controls"),
        (unnamed | {"labels": ["cat"]}, "two controls"),
        ({"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]}, "keypoint"),
        ({"choices": ["day"]}, "whole image"),
    ]
    annotation = {"result": [create_label_studio_result(*item) for item in values]}
    tasks = [{"data": {"photo": "s3://bucket/a.jpg"}, "annotations": [annotation]}]
    objects, problems = read_one_image("export.json", json.dumps(tasks))
    assert objects == [TURNED_CAT, *[CAT] * 4] and "'nose' gives no box" in problems


def test_label_studio_selects_one_submitted_annotation():
    create = create_label_studio_annotation
    by_name = {
        "newest": [create([CAT], updated_at="2025-02"), create([DOG], updated_at="2025-01")],
        "truth": [create([CAT], ground_truth=True), create([DOG], updated_at="2025-01")],
        "cancelled": [create([], was_cancelled=True)],
        "pending": [],
    }
    tasks = [
        {"data": {"image": write_image(f"set/{name}.jpg").name}, "annotations": annotations}
        | {"predictions": [create([DOG])]}
        for name, annotations in by_name.items()
    ]
    write_json("set/export.json", tasks)
    actual, problems = read_objects("set")
    assert actual == {"newest": [CAT], "truth": [CAT]} and problems.count("no submitted") == 2


def test_label_studio_uploads_with_and_without_their_prefix():
    for name in ("0a1b2c3d-a", "my cat (1)", "twice"):
        write_image(f"set/shots/{name}.jpg")
    by_image = {
        "0a1b2c3d-a.jpg": [CAT],
        "11112222-my_cat_1.jpg": [DOG],
        "33334444-twice.jpg": [CAT],
        "55556666-twice.jpg": [DOG],
    }
    write_file("set/export.json", format_label_studio(by_image, "/data/upload/4/{}"))
    actual, problems = read_objects("set")
    assert actual == {"0a1b2c3d-a": [CAT], "my cat (1)": [DOG]} and "twice.jpg: has 2" in problems


def test_label_studio_json_min():
    region = create_label_studio_rectangle(*CAT, original_width=100, original_height=80)
    tasks = [{"image": "/data/upload/1/a.jpg", "label": [region], "annotation_id": 1}]
    assert read_one_image("export.json", json.dumps(tasks)) == ([CAT], "")


def test_create_ml_with_apple_keys():
    content = format_create_ml({"a.jpg": [CAT]}, ("imagefilename", "annotation"))
    assert read_one_image("annotations.json", content) == ([CAT], "")


@pytest.mark.parametrize(
    "content",
    [
        "Labels\n\nFilename;Class;XMin;YMin;XMax;YMax\r\n;;;;;\r\na.jpg;cat;10,0;20;50;60\r\n",
        ",label,x_min,x_max,y_min,y_max,image\n0,cat,10,50,20,60,C:\\data\\a.jpg\n",
        'filename, class, xmin, ymin, xmax, ymax\n"a.jpg", "cat", 10, 20, 50, 60',
    ],
    ids=["spreadsheet", "pandas", "typed"],
)
def test_csv_variants(content):
    assert read_one_image("labels.csv", content) == ([CAT], "")


def test_bad_csv_row_skips_its_image():
    write_image("set/b.jpg")
    content = format_csv({"b.jpg": [CAT], "a.jpg": [CAT, ("dog", 1, "n/a", 9, 9)]})
    objects, problems = read_one_image("labels.csv", content)
    assert objects is None and "line 4" in problems and "n/a" in problems


def read_coco_annotation(**fields):
    document = build_coco_document({"a.jpg": [CAT]})
    document["annotations"][0] |= fields
    return read_one_image("labels.json", json.dumps(document))[0]


def test_coco_shapes():
    mask = np.zeros(SIZE[::-1], np.uint8, order="F")
    mask[20:60, 10:50] = 1
    compressed = {"size": [80, 100], "counts": coco_mask.encode(mask)["counts"].decode()}
    uncompressed = {"size": [80, 100], "counts": [820, *[40] * 79]}
    for segmentation in (
        compressed,
        uncompressed,
        [[10, 20, 20, 20, 20, 30], [50, 60, 40, 50, 50, 50]],
    ):
        assert read_coco_annotation(bbox=[], segmentation=segmentation) == [CAT]
    assert read_coco_annotation(bbox=None, keypoints=[10, 20, 2, 0, 0, 0, 50, 60, 1]) == [CAT]
    assert read_coco_annotation(bbox=[10, 30, 40, 20], attributes={"rotation": 90}) == [TURNED_CAT]


@pytest.mark.parametrize(("attributes", "is_crowd"), [({"occluded": False}, False), (None, True)])
def test_cvat_masks_are_not_crowds(attributes, is_crowd):
    segmentation = {"size": [80, 100], "counts": [820, 40]}
    read_coco_annotation(iscrowd=1, segmentation=segmentation, attributes=attributes)
    assert open_dataset("set").split("all").samples[0].crowd.tolist() == [is_crowd]


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_roboflow_parent_category_is_no_class(parent):
    document = build_coco_document({"a.jpg": [CAT]})
    document["categories"] = [row | {"supercategory": parent} for row in document["categories"]]
    document["categories"].append({"id": 0, "name": parent, "supercategory": "none"})
    read_one_image("labels.json", json.dumps(document))
    split = open_dataset("set").split("all")
    assert (split.class_names, split.category_ids) == (["cat", "dog"], {"cat": 3, "dog": 18})


@pytest.mark.parametrize(
    "geometry",
    [
        "<robndbox><cx>30</cx><cy>40</cy><w>40</w><h>20</h><angle>1.5707963</angle></robndbox>",
        "<polygon><x1>20</x1><y1>20</y1><x2>40</x2><y2>20</y2><x3>30</x3><y3>60</y3></polygon>",
        "<polygon><pt><x>20</x><y>20</y></pt><pt><x>40</x><y>60</y></pt></polygon>",
        "<bndbox><xmin>11</xmin><ymin>31</ymin><xmax>50</xmax><ymax>50</ymax></bndbox><attributes>"
        "<attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        "<bndbox><xmin>21,0</xmin><ymin>21</ymin><xmax>40</xmax><ymax>60</ymax></bndbox>",
        "<bndbox><xmin>0.2</xmin><ymin>0.25</ymin><xmax>0.4</xmax><ymax>0.75</ymax></bndbox>",
    ],
    ids=["roLabelImg", "polygon", "points", "CVAT rotation", "decimal comma", "fractions"],
)
def test_voc_shapes(geometry):
    xml = f"<annotation><object><name>cat</name>{geometry}</object></annotation>"
    assert read_one_image("a.xml", xml)[0] == [TURNED_CAT]


def test_empty_xml_is_background():
    write_image("set/b.jpg"), write_file("set/b.xml", format_voc_xml())
    objects, problems = read_one_image("a.xml", "")
    assert objects == [] and "empty label file" in problems


@pytest.mark.parametrize(
    ("row", "config"),
    [
        ("0 .3 .5 .4 .5 .87", ""),
        ("0 0,3 0,5 0,4 0,5", ""),
        ("0,0.3,0.5,0.4,0.5", ""),
        ("0 .3 .25 .5 .5 .3 .75 .1 .5", ""),
        ("0 .3 .5 .4 .5 .2 .3 .9 .9", "kpt_shape: [2, 2]"),
        ("0 .3 .5 .4 .5 .2 .3 2 0 0 0 .87", "kpt_shape: [2, 3]"),
        ("0 .3 .5 .4 .5 .2 .3 2 0 0 0", ""),
        ("0 .3 .5 .4 .5 .2 .3 2 0 0 0 .87", ""),
        ("0 .3 .5 .4 .5 .2 .3 1 0 0 0", ""),
        ("0 .3 .5 .4 .5" + " .2 .3 1 .6 .7 1" * 2, ""),
        ("0 .3 .25 .5 .5 .3 .75 .1 .5 .87", ""),
        ("0 .3,.25 .5,.5 .3,.75 .1,.5", ""),
        ("0;0,3;0,5;0,4;0,5", ""),
        ("0 0,3 0,5 0.4 0.5", ""),
    ],
)
def test_yolo_rows(row, config):
    write_file("set/data.yaml", f"names: [cat]\n{config}")
    assert read_one_image("a.txt", row) == ([CAT], "")


def test_polygon_on_the_image_border_is_not_a_pose():
    write_file("set/classes.txt", "cat")
    objects, _ = read_one_image("a.txt", "0 .8 .7 .7 .5 .9 .5 1 .8 .8 1")
    assert objects == [("cat", 70, 40, 100, 80)]
    write_file("set/a.txt", "0 .6 .7 .7 .5 .9 .5 1 .8 .8 1")
    dataset = open_dataset("set")
    assert not dataset.split("all").samples
    assert "both as keypoints and as a polygon" in dataset.problems.summary()


@pytest.mark.parametrize("names", ["cat\n\ndog\n", "\ncat\ndog", "cat\r\n \r\ndog\r\nbird"])
def test_blank_class_name_is_refused(names):
    write_file("set/classes.txt", names)
    with pytest.raises(UserError, match=r"classes.txt, line \d: is blank"):
        read_one_image("a.txt", "1 .3 .5 .4 .5")


def test_load_training_splits():
    for name in ("train/a", "val/b"):
        write_image(f"set/{name}.png"), write_file(f"set/{name}.xml", format_voc_xml())
    train, val = load_training_splits(Path("set"))
    assert (train.class_names, train.samples[0].id, val.samples[0].id) == (["cat"], "a", "b")
    np.testing.assert_array_equal(
        val.samples[0].load_image(), cv2.imread("set/val/b.png")[..., ::-1]
    )
