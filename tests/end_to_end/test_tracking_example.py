import cv2
import numpy as np
import pytest
from builders import PORTRAIT, ROOT, run_python


def test_person_is_counted_once_in_each_direction():
    pytest.importorskip("trackers", reason="see docs/deployment.md, on counting and tracking")
    portrait = cv2.resize(cv2.imread(PORTRAIT), (200, 240))
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (480, 240))
    for left in (*range(0, 280, 20), *range(280, -1, -20)):
        frame = np.full((240, 480, 3), 128, np.uint8)
        frame[:, left : left + 200] = portrait
        writer.write(frame)
    writer.release()
    process = run_python(ROOT / "examples/count_crossings.py", "voc", "clip.avi", "person")
    assert [line.partition(": ")[2] for line in process.stdout.splitlines()] == [
        "person to the right, 1 so far",
        "person to the left, 1 so far",
    ]
