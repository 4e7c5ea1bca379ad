"""The output of `keras-yolo check`."""

import shutil
import tempfile
from pathlib import Path

import pytest
from builders import CAT, DOG, format_voc_xml, write_file, write_flat_voc, write_image

from keras_yolo import open_dataset


@pytest.fixture
def check(cli, monkeypatch):
    """Return the output of `check`, without the time that its plot takes."""
    monkeypatch.setattr("keras_yolo.evaluation.plots.plot_box_sizes", lambda sizes: None)
    monkeypatch.setattr("keras_yolo.evaluation.plots.save", lambda figure, path: None)

    def run_check(*arguments):
        status, output, errors = cli("check", *arguments)
        assert status == 0, errors
        return output

    return run_check


def split_rows(text):
    return [line.split() for line in text.splitlines()]


def test_counts_duplicates_and_output_files(cli):
    write_flat_voc("set/train", 3, [CAT, ("$\\frac{猫$", 1, 1, 9, 9)]), write_flat_voc("set/val", 1)
    shutil.copy("set/val/p0.jpg", "set/train/p2.jpg")
    write_file("set/train/broken.jpg", "")
    status, output, _ = cli("check", "set")
    assert status == 0 and "VOC XML" in output and "in two splits: 1" in output
    assert "5 images (4 read, 1 left out)" in output and "Training: 2 images" in output
    assert ["images", "3", "1", "4"] in split_rows(output)
    assert ["cat", "3", "1", "4"] in split_rows(output)
    names = {path.name for path in Path("runs/check").iterdir()}
    assert names == {"report.txt", "samples.jpg", "box-sizes.png"}


def test_small_objects_depend_on_the_input_size(check):
    write_flat_voc("set", 2, [CAT, ("ant", 10, 10, 11, 30)])  # 1% of the width
    output = check("set")
    assert "ant: 2 of 2 objects are under 8 pixels" in output and "--size 800" in output
    assert "--size 800" in Path("runs/check/report.txt").read_text()
    assert "small objects: 1" in output and "small objects" not in check("set", "--size", 800)


def test_rare_and_unvalidated_classes(check):
    (
        write_flat_voc("set/train", 10, [CAT, DOG]),
        write_flat_voc("set/val", 1, [CAT, ("Cat", 1, 1, 30, 30)]),
    )
    output = check("set")
    assert "training objects: 1\n  Cat: has 0" in output and "validation: 1\n  dog:" in output


def test_many_classes_and_problems_fit_one_screen(check):
    for index in range(40):
        write_flat_voc(f"set/d{index}", 1, [(f"class{index}", 90, 9, 120, 30), ("ant", 1, 1, 2, 2)])
        (
            write_image(f"set/d{index}/unlabelled.jpg"),
            write_file(f"set/d{index}/gone.xml", format_voc_xml()),
        )
        write_file(f"set/d{index}/\x1b[2J.jpg", "")
    output = check("set")
    assert len(output.splitlines()) <= 40 and "\x1b" not in output
    rows = split_rows(output)
    first = rows.index(["objects", "80"]) + 1
    assert sum(int(row[-1]) for row in rows[first : first + 10]) == 80
    report = Path("runs/check/report.txt").read_text()
    assert report.count("gone.xml") == report.count("unlabelled.jpg") == 40


def test_nothing_is_written_inside_the_dataset(check, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(write_flat_voc("set", 2))
    report = Path(check(".").rpartition("Full report: ")[2].strip())
    assert report.is_file() and len(list(Path().iterdir())) == 4


def test_people_art(check):
    lists = {"train": "", "val": "", "test": ""}
    for style in ("ArtNouveau(Modern)", "photo", "cartoon"):
        write_image(f"set/JPEGImages/{style}/unlisted.jpg")
        for split in lists:
            for name, flag in ((f"{split} (1).jpg", 1), (f"{split}.550x.0.jpg", -1)):
                write_image(f"set/JPEGImages/{style}/{name}")
                lists[split] += f"{style}/{name} {flag}\n"
            xml = format_voc_xml([("person", *CAT[1:])], extra="<owner><name>x</name></owner>")
            write_file(f"set/Annotations/{style}/{split} (1).jpg.xml", xml)
    for split, text in (lists | {"trainval": lists["train"] + lists["val"]}).items():
        write_file(f"set/Annotations/person_{split}.txt", text)
    write_file("set/Annotations/anno_info.txt", "**1483 non-difficult images")
    output = check("set")
    assert ["background", "3", "3", "6", "3", "9"] in split_rows(output)
    assert "no label file" not in output and "in no split: 3" in output
    split = open_dataset("set").load_labelled_split("test")
    assert (len(split), split.count_objects().tolist()) == (6, [3])
