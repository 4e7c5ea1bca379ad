import numpy as np
import pytest

from keras_yolo import Detector
from keras_yolo.inference import runtimes
from keras_yolo.inference.runtimes.base import Description
from keras_yolo.input_size import InputSize


class BrightRegionRuntime:
    """A mock network. It finds the bright pixels, as every class, each with a fixed score."""

    batch_size = 1
    class_scores = {"person": 0.9, "dog": 0.5, "traffic light": 0.1}

    def __init__(self, thresholds):
        description = Description(list(self.class_scores), InputSize(64, 64), 0.25, 0.5, 100)
        self.description = description.with_thresholds(thresholds)

    def with_score_threshold(self, score_threshold):
        return BrightRegionRuntime(
            {"score_threshold": score_threshold, "overlap": self.description.overlap}
        )

    def __call__(self, pixels, concurrent=False):
        return [self.detect(image) for image in pixels]

    def detect(self, image):
        rows, columns = np.nonzero(image[..., 0] > 200)
        scores = np.array(list(self.class_scores.values()), np.float32)
        count = (scores > self.description.score_threshold).sum() if len(rows) else 0
        box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if count else [0] * 4
        boxes = np.array([box] * 3, np.float32) / 64
        return {"boxes": boxes, "scores": scores, "classes": np.arange(3), "count": count}


@pytest.fixture(autouse=True)
def _mock_runtime(monkeypatch):
    monkeypatch.setattr(
        runtimes, "open_runtime", lambda _, thresholds, *__: BrightRegionRuntime(thresholds)
    )


@pytest.fixture
def detector(_mock_runtime):
    return Detector()
