"""Computing a model's metrics on validation images, repeatedly."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from time import monotonic
from typing import Any

import numpy as np
from PIL import Image

from keras_yolo import drawing, images, parallel, presets, startup
from keras_yolo.evaluation import scoring
from keras_yolo.evaluation.metrics import compute_metrics
from keras_yolo.inference.detector import Detector
from keras_yolo.inference.runtimes.base import build_detections
from keras_yolo.inference.runtimes.keras_model import KerasRuntime
from keras_yolo.models.task_models import DetectionModel, TaskModel
from keras_yolo.records import Detections, Split
from keras_yolo.training.data.pixel_cache import PixelCache

_MIN_SUBSET_IMAGES = 96
_MIN_TILED_SUBSET_IMAGES = 16
_PREVIEW_IMAGES = 8
_MAX_BATCHED_AREA = 896**2  # A batch of larger images would need more memory than a train step.


class Validator:
    """Evaluates the current weights of a model, and caches the resized images.

    Args:
        model: A detector or a classifier.
        split: The labelled images, with the model's classes.
    """

    def __init__(self, model: TaskModel, split: Split) -> None:
        if isinstance(model, DetectionModel):
            model = model.with_options(score_threshold=presets.EVALUATION_SCORE)
        self._model, self._split = model, split
        self._cache = PixelCache(
            lambda index: images.load_resized(split.samples[index].source, model.size).pixels
        )
        is_batched = model.size.area <= _MAX_BATCHED_AREA
        self._batch_size = KerasRuntime.batch_size if is_batched else startup.get_min_batch_size()
        self._tiled_detector: Detector | None = None  # kept, as each new one traces the model
        if isinstance(model, DetectionModel) and model.tile:
            runtime = KerasRuntime(model)
            runtime.batch_size = self._batch_size
            self._tiled_detector = Detector(runtime)
        self.preview: Image.Image | None = None  # a sheet of the latest detections

    def compute_logs(
        self, max_images: int | None = None, max_seconds: float = math.inf
    ) -> dict[str, float]:
        """Return the metrics by their `val_` names. The first one selects the best model.

        If either limit applies, a fixed random subset is evaluated, and `val_images` is its size.

        Args:
            max_images: The size of the subset.
            max_seconds: The time for prediction. At least 96 images are predicted, or 16 in tiles.
        """
        order = np.random.default_rng(0).permutation(len(self._split))[:max_images].tolist()
        outputs = self._predict_images(order, max_seconds)
        indices = sorted(outputs)
        subset = replace(self._split, samples=[self._split.samples[index] for index in indices])
        is_detector = isinstance(self._model, DetectionModel)
        compute = self._compute_detection_metrics if is_detector else _compute_top_k_accuracy
        metrics = compute(subset, [outputs[index] for index in indices])
        if len(subset) < len(self._split):
            metrics["images"] = len(subset)
        return {f"val_{name}": value for name, value in metrics.items()}

    def _load_images(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        thread_count = parallel.count_usable_cores(max_count=8)
        with ThreadPoolExecutor(thread_count) as executor:
            yield from executor.map(self._cache.__getitem__, indices, buffersize=thread_count + 1)

    def _predict_images(self, indices: Sequence[int], max_seconds: float) -> dict[int, Any]:
        min_count = _MIN_TILED_SUBSET_IMAGES if self._tiled_detector else _MIN_SUBSET_IMAGES
        outputs: list[Any] = []
        deadline = None
        for batch_outputs in self._iterate_batch_outputs(indices):
            outputs.extend(batch_outputs)
            deadline = deadline or monotonic() + max_seconds  # The first batch compiles.
            if len(outputs) >= min_count and monotonic() > deadline:
                break
        return dict(zip(indices, outputs, strict=False))

    def _iterate_batch_outputs(self, indices: Sequence[int]) -> Iterator[Sequence[Any]]:
        """Yield the probabilities or the `Detections` of the images `indices`, batch by batch."""
        model, samples = self._model, self._split.samples
        if detector := self._tiled_detector:
            yield from ([detector(samples[index].source)] for index in indices)
            return
        runtime = KerasRuntime(model) if isinstance(model, DetectionModel) else None
        sizes = (samples[index].size for index in indices)
        for batch in batched(self._load_images(indices), self._batch_size, strict=False):
            # The last batch is padded, as a second shape would cost a second trace.
            padded = [*batch, *batch[:1] * (self._batch_size - len(batch))]
            if runtime:
                outputs = runtime(padded)[: len(batch)]
                yield [build_detections(each, next(sizes), model.class_names) for each in outputs]
            else:
                yield model.predict_on_batch(np.stack(padded))[: len(batch)]

    def _compute_detection_metrics(
        self, split: Split, detections: list[Detections]
    ) -> dict[str, float]:
        previews = [
            replace(each.select(each.scores > presets.DISPLAY_SCORE), image=sample.source).draw(384)
            for sample, each in zip(split.samples[:_PREVIEW_IMAGES], detections, strict=False)
        ]
        self.preview = drawing.build_contact_sheet(previews)
        metrics = {"mAP": scoring.compute_map(split, detections, presets.DEFAULT_METRIC).mean}
        return metrics | compute_metrics(split, detections).means


def _compute_top_k_accuracy(split: Split, probabilities: list[Any]) -> dict[str, float]:
    labels = np.array([sample.labels[:1] for sample in split.samples])
    is_correct = np.argsort(-np.stack(probabilities), axis=1) == labels
    return {f"top{k}": float(is_correct[:, :k].any(axis=1).mean()) for k in (1, 5)}
