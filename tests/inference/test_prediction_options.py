import json
from pathlib import Path

import numpy as np
import pytest
from builders import write_image
from PIL import Image
from video_builders import draw_frame, write_video

from keras_yolo import Detector, UserError

IMAGE = draw_frame(0)


@pytest.mark.parametrize(
    ("options", "expected_classes"),
    [
        ({}, [0, 1]),
        ({"classes": ["dog"]}, [1]),
        ({"classes": "Dog"}, [1]),
        ({"classes": []}, []),
        ({"classes": ["traffic_light", "person"], "score": 0.05}, [0, 2]),
        ({"score": {"person": 0.95}}, [1]),
        ({"score": {"traffic light": 0.05, "dog": 0.6}}, [0, 2]),
        ({"score": {"person": 0.01}}, [0, 1]),
        ({"score": {"person": 0.01}, "classes": ["dog"]}, [1]),
    ],
)
def test_class_filter_and_per_class_thresholds(options, expected_classes):
    assert Detector(**options)(IMAGE).classes.tolist() == expected_classes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["cat"]}, "no class 'cat'. Choose from: person, dog, traffic light"),
        ({"score": {"cat": 0.5}}, "no class 'cat'"),
        ({"score": {"dog": 50}}, r"score\['dog'\] is 50"),
        ({"overlap": 45}, "`overlap` is 45"),
    ],
)
def test_unknown_class_or_bad_threshold_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        Detector(**options)


def test_detections_are_indexed_like_an_array():
    detections = Detector(score=0)(IMAGE)
    assert detections[detections.scores > 0.3].names == ["person", "dog"]
    assert detections[[2, 0]].names == detections[::-2].names == ["traffic light", "person"]
    assert detections[-1] == detections[np.int64(2)] == list(detections)[2]
    assert detections[[]].boxes.shape == (0, 4)
    assert detections[:1].draw().size == (128, 64)
    with pytest.raises(IndexError):
        detections[np.array([True])]


def test_classes_flag_filters_the_records(cli):
    Image.fromarray(IMAGE).save("a.png")
    _, output, _ = cli("predict", "a.png", "--classes", "dog", "--json")
    assert [detection["class"] for detection in json.loads(output)["detections"]] == ["dog"]


def test_output_keeps_the_subdirectories_of_the_input(cli):
    for path in ("in/a.jpg", "in/left/a.jpg", "in/right/day.1/a.b.bmp", "elsewhere/b.png"):
        write_image(path)
    write_video("in/left/a.mkv", [0])
    assert cli("predict", "in", "elsewhere/b.png", "--out", "out")[0] == 0
    assert sorted(p.as_posix() for p in Path("out").rglob("*") if p.is_file()) == [
        *("out/a.jpg", "out/b.png", "out/left/a.jpg", "out/left/a.jsonl", "out/left/a.mp4"),
        "out/right/day.1/a.b.jpg",
    ]
