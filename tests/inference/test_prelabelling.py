import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from builders import write_file
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from video_builders import write_video

import keras_yolo
from keras_yolo import presets
from keras_yolo.inference import runtimes
from keras_yolo.workflows.predict import predict

BOX = [32, 16, 64, 40]
AWKWARD_NAMES = ["no", "007", "猫/犬: <b> & 'c', #\"d\""]
each_format = pytest.mark.parametrize("label_format", presets.LABEL_FORMATS)


def save_image(path, box=BOX, orientation=1, mode="RGB"):
    image = Image.new("RGB", (128, 64))
    if box:
        image.paste("white", box)
    exif = Image.Exif()
    if orientation == 6:
        image, exif[ExifTags.Base.Orientation] = image.transpose(Image.Transpose.ROTATE_90), 6
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.convert(mode).save(path, exif=exif, quality=100)


def read_split(path="prelabels"):
    dataset = keras_yolo.open_dataset(path)
    split = dataset.split("train")
    assert not dataset.problems.summary()
    return split


@each_format
def test_dataset_reads_back_and_scores_map_1(label_format, cli, monkeypatch):
    runtime_class = type(runtimes.open_runtime(None, {}))
    scores = dict(zip(AWKWARD_NAMES, (0.9, 0.5, 0.4), strict=True))
    monkeypatch.setattr(runtime_class, "class_scores", scores)
    names = ["a.jpg", "a.png", "A.bmp", "left/a.jpg", "left_a.jpg", "test/a.jpg", "images/a.jpg"]
    names += ["classes.png", "a.jpg.png", "my café 1.tif", "x" * 250 + ".png"]
    expected = [[8 * index, 16, 8 * index + 32, 40] for index in range(len(names))]
    for name, box in zip(names, expected, strict=True):
        save_image(f"in/{name}", box)
    save_image("in/rotated.jpg", orientation=6)
    save_image("in/cmyk.jpg", mode="CMYK")
    save_image("in/background.png", box=None)

    assert cli("predict", "in", "--save-labels", label_format)[0] == 0

    split = read_split()
    assert sorted(split.class_names) == sorted(scores)
    assert len(split) == len(names) + 3
    labelled = [sample for sample in split.samples if len(sample.labels)]
    actual = sorted(sample.boxes[0].round(2).tolist() for sample in labelled)
    assert actual == sorted([*expected, BOX, BOX])
    for sample in labelled:  # A tool that ignores EXIF tags finds the object in the box too.
        with Image.open(sample.source) as image:
            assert image.mode == "RGB" and not image.getexif()
            mask = image.convert("L").point(lambda value: value > 128)
        assert list(mask.getbbox()) == sample.boxes[0].round(2).tolist()
    assert keras_yolo.evaluate("voc", "prelabels").mAP == pytest.approx(1)
    assert cli("check", "prelabels")[0] == 0


def test_files_follow_the_format_specifications(cli):
    save_image("a.png")
    for name in presets.LABEL_FORMATS:
        cli("predict", "a.png", "--save-labels", name, "--classes", "dog", "--out", name)
    assert Path("yolo/images/a.png").read_bytes() == Path("a.png").read_bytes()
    assert Path("yolo/labels/a.txt").read_text() == "0 0.375000 0.437500 0.250000 0.375000\n"
    assert Path("yolo/labels/classes.txt").read_text() == "dog\n"
    assert yaml.safe_load(Path("yolo/data.yaml").read_text())["names"] == {0: "dog"}
    box = ElementTree.parse("voc/Annotations/a.xml").find("object/bndbox")
    assert {e.tag: int(e.text) for e in box} == {"xmin": 33, "ymin": 17, "xmax": 64, "ymax": 40}
    coco = COCO("coco/annotations/instances_train.json")
    [annotation] = coco.loadAnns(coco.getAnnIds(catIds=coco.getCatIds(["dog"])))
    assert (annotation["bbox"], annotation["area"]) == ([32, 16, 32, 24], 768)
    assert coco.imgs[annotation["image_id"]]["file_name"] == "a.png"


@pytest.mark.parametrize("out", ["in", "prelabels"])
def test_existing_labels_are_never_overwritten(out, cli):
    save_image("in/a.png")
    label_path = write_file(f"{out}/labels/a.txt", "corrected")
    status, _, errors = cli("predict", "in", "--save-labels", "yolo", "--out", out)
    assert status == 2 and f"--out {out} exists" in errors
    assert label_path.read_text() == "corrected" and not Path(out, "images").exists()


@each_format
def test_interrupted_run_leaves_only_labelled_images(label_format):
    for index in range(12):
        save_image(f"in/{index}.png")
    records = predict(["in"], None, None, Path("prelabels"), save_labels=label_format)
    next(records), next(records)
    records.close()
    assert [len(sample.labels) for sample in read_split().samples] == [2, 2]
    assert len(list(Path("prelabels").rglob("*.png"))) == 2


def test_unreadable_images_and_videos_are_reported_and_skipped(cli):
    write_file("in/a.jpg", "not an image")
    save_image("in/b.png")
    write_video("in/c.mkv", [0])
    status, output, errors = cli("predict", "in", "--save-labels", "yolo", "--json")
    assert status == 2 and json.loads(output)["image"] == "in/b.png"
    assert "in/a.jpg: not an image" in errors and "c.mkv: --save-labels skips videos" in errors
    assert len(read_split()) == 1
    assert cli("predict", "in/c.mkv", "--save-labels", "voc", "--out", "new")[0] == 2
    assert not os.path.exists("new")
