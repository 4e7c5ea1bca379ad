import json
import threading
import tracemalloc

import numpy as np
import pytest
from builders import format_voc_xml, write_file
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from video_builders import write_video

import keras_yolo
from keras_yolo import Detector, UserError, boxes
from keras_yolo.inference import runtimes, tiling
from keras_yolo.inference.runtimes.base import Description
from keras_yolo.input_size import InputSize
from keras_yolo.records import Detections


class BlobRuntime:
    """A mock network. It finds up to 100 bright regions that are at least 3 pixels wide."""

    batch_size = 4

    def __init__(self, thresholds):
        description = Description(["blob"], InputSize(64, 64), 0.25, 0.5, 100)
        self.description = description.with_thresholds(thresholds)

    def with_score_threshold(self, score_threshold):
        return BlobRuntime(
            {"score_threshold": score_threshold, "overlap": self.description.overlap}
        )

    def __call__(self, pixels, concurrent=False):
        return list(map(self.detect, pixels))

    def detect(self, image):
        import cv2

        stats = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))[2][1:, :4]
        stats = stats[stats[:, 2:].min(axis=1) >= 3][:100].astype(np.float32)
        stats[:, 2:] += stats[:, :2]
        count = len(stats)
        scores, classes = np.full(count, 0.9, np.float32), np.zeros(count, int)
        return {"boxes": stats / 64, "scores": scores, "classes": classes, "count": count}


@pytest.fixture(autouse=True)
def _mock_runtime(monkeypatch):
    monkeypatch.setattr(runtimes, "open_runtime", lambda _, values, *__: BlobRuntime(values))


def draw_boxes(size, all_boxes):
    image = Image.new("RGB", size)
    for box in all_boxes:
        image.paste("white", box)
    return image


def sort_boxes(values):
    return sorted(np.asarray(values).round(2).tolist())


GRID = [[x, y, x + 6, y + 6] for x in range(3, 390, 23) for y in range(5, 290, 29)]
GRID_IMAGE = draw_boxes((400, 300), GRID)


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 400))
def test_tiles_cover_the_image_and_overlap_by_a_quarter(width, height, tile_size):
    views = tiling.list_views((width, height), tile_size)
    assert views[0].tolist() == [0, 0, width, height]
    assert (len(views) == 1) == (max(width, height) <= tile_size)
    tiles = views[1:] if len(views) > 1 else views
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(tiles[:, [axis, axis + 2]], axis=0).T
        assert (starts[0], ends[-1]) == (0, length)
        assert (ends - starts == min(tile_size, length)).all()
        assert (ends[:-1] - starts[1:] >= tile_size / 4).all()


@given(st.lists(st.integers(0, 340), min_size=4, max_size=4), st.booleans(), st.randoms())
def test_object_anywhere_gives_one_whole_box(values, is_in_whole_view, random):
    (left, right), (top, bottom) = sorted(values[:2]), sorted(values[2:])
    expected = np.array([left, top, right + 4, bottom + 4], np.float32)
    views, all_detections = tiling.list_views((344, 344), 100), []
    for index, view in enumerate(views.astype(np.float32)):
        origin = np.tile(view[:2], 2)
        visible = (expected.clip(origin, np.tile(view[2:], 2)) - origin)[None]
        detections = Detections(visible, np.array([random.uniform(0.5, 0.9)]), np.array([0]), ["a"])
        is_found = (boxes.compute_areas(visible) > 0) & (is_in_whole_view or index > 0)
        all_detections.append(detections[is_found])
    merged = tiling.merge_detections(views, all_detections, 0.5)
    np.testing.assert_allclose(merged.boxes, [expected], atol=2)


def test_other_classes_and_nested_objects_are_not_merged():
    views = tiling.list_views((175, 100), 100)
    outer, inner = [5, 5, 170, 95], [20, 20, 40, 40]

    def build(corners, classes):
        scores = np.full(len(classes), 0.9)
        return Detections(boxes.as_boxes(corners), scores, np.array(classes, int), ["a", "b"])

    all_detections = [build([outer, inner], [0, 1]), build([inner], [0]), build([], [])]
    assert tiling.merge_detections(views, all_detections, 0.5).boxes.tolist() == [
        outer,
        inner,
        inner,
    ]


def test_small_objects_are_counted_once_without_a_cap_for_the_image():
    assert len(Detector()(GRID_IMAGE)) == 0 and len(GRID) > 100
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    GRID_IMAGE.transpose(Image.Transpose.ROTATE_90).save("rotated.png", exif=exif)
    inputs = [GRID_IMAGE, np.asarray(GRID_IMAGE), "rotated.png"]
    detector = Detector(tile=64)
    for detections in [detector(GRID_IMAGE), *detector(inputs * 3)]:
        assert sort_boxes(detections.boxes) == GRID
        assert detections.draw().size == GRID_IMAGE.size
    assert detections.image == "rotated.png"


def test_box_does_not_depend_on_the_score_threshold(monkeypatch):
    detect = BlobRuntime.detect

    def score_right_fragment_lower(self, image):
        outputs = detect(self, image)
        outputs["scores"][outputs["boxes"][:, 0] == 0] = 0.5
        outputs["count"] = (outputs["scores"] > self.description.score_threshold).sum()
        return outputs

    monkeypatch.setattr(BlobRuntime, "detect", score_right_fragment_lower)
    image = draw_boxes((112, 640), [(10, 4, 100, 8)])
    for score in (0.001, 0.8):
        assert Detector(score=score, tile=64)(image).boxes.tolist() == [[10, 4, 100, 8]]


@pytest.mark.parametrize("tile", [400, 5000, "none", "None"])
def test_tile_that_covers_the_image_gives_the_result_without_tiles(tile):
    draw_boxes((400, 300), [(33, 41, 222, 170)]).save("a.jpg")
    expected = Detector()("a.jpg")
    assert len(expected) == 1 and list(Detector(tile=tile)("a.jpg")) == list(expected)


@pytest.mark.parametrize("tile", [0, 31, -64, 64.5, "big", "640x640", True])
def test_invalid_tile_is_refused(tile):
    with pytest.raises(UserError, match="side of a tile in pixels, at least 32, or none"):
        Detector(tile=tile)


def test_tiles_of_one_image_run_on_several_threads(monkeypatch):
    barrier, thread_ids, detect = threading.Barrier(3, timeout=10), set(), BlobRuntime.detect

    def wait_for_all_threads(self, image):
        if threading.get_ident() not in thread_ids:
            thread_ids.add(threading.get_ident())
            barrier.wait()
        return detect(self, image)

    monkeypatch.setattr(BlobRuntime, "detect", wait_for_all_threads)
    Detector(threads=3, tile=64)(GRID_IMAGE)
    assert len(thread_ids) == 3


def test_tile_pixels_are_not_kept_in_memory():
    detector, image = Detector(threads=2, tile=64), Image.new("RGB", (1000, 1000))
    detector(GRID_IMAGE)  # for the imports
    tracemalloc.start()
    detector(image)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(tiling.list_views(image.size, 64)) * 64 * 64 * 3 / 4


def test_predict_and_evaluate_take_the_tile_flag(cli):
    write_file("set/a.xml", format_voc_xml([("blob", *box) for box in GRID], GRID_IMAGE.size))
    GRID_IMAGE.save("set/a.png")
    assert len(json.loads(cli("predict", "set", "--tile", 64, "--json")[1])["detections"]) == 170
    for tile, expected in (("64", 1), ("none", 0)):
        output = cli("evaluate", "--weights", "voc", "--data", "set", "--tile", tile, "--json")[1]
        assert json.loads(output)["mAP"] == pytest.approx(expected)
    assert "--tile 8: expected" in cli("predict", "set", "--tile", 8)[2].replace("'", "")
    with pytest.raises(UserError, match="`tile` applies to a model"):
        keras_yolo.evaluate(results="results", data="set", tile=64)


def test_video_frames_are_tiled(monkeypatch):
    monkeypatch.setattr("video_builders.draw_frame", lambda *_, **__: np.asarray(GRID_IMAGE))
    write_video("clip.mkv", range(9), size=GRID_IMAGE.size)
    frames = list(Detector(tile=64).stream_video("clip.mkv"))
    assert [len(frame.detections) for frame in frames] == [len(GRID)] * 9
