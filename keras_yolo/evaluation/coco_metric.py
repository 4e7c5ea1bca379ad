"""COCO's full protocol, with its size ranges and recalls, computed by pycocotools."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from keras_yolo import boxes
from keras_yolo.evaluation import matching
from keras_yolo.records import Detections, Split

_AP_NAMES = ("AP50", "AP75", "AP small", "AP medium", "AP large")


class _Evaluator(COCOeval):
    def _prepare(self) -> None:
        super()._prepare()
        # pycocotools overwrites `ignore` with `iscrowd`, but a difficult object is not a crowd.
        for annotations in self._gts.values():
            for annotation in annotations:
                annotation["ignore"] = annotation["ignore"] or annotation["difficult"]


def compute_coco_metrics(
    split: Split, all_detections: Sequence[Detections]
) -> tuple[dict[str, float | None], dict[str, float]]:
    """Return the AP by class of `all_detections` on `split`, and pycocotools' other metrics."""
    annotations: list[dict[str, Any]] = []
    results: list[dict[str, Any]] = []
    for image_id, index in enumerate(matching.sort_images_by_id(split)):
        sample = split.samples[index]
        detections = all_detections[index].select(
            ~matching.is_unlabelled(sample, all_detections[index])
        )
        areas = boxes.compute_areas(sample.boxes) if sample.areas is None else sample.areas
        flags = {"area": areas, "iscrowd": sample.crowd, "difficult": sample.difficult}
        annotations += _build_records(image_id, sample.boxes, category_id=sample.labels, **flags)
        results += _build_records(
            image_id,
            detections.boxes,
            category_id=detections.classes,
            area=boxes.compute_areas(detections.boxes),
            score=detections.scores,
        )
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = _Evaluator(
            _build_index(split, annotations), _build_index(split, results), "bbox"
        )
        evaluator.params.maxDets[-1] = matching.compute_max_detections(split)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    # The axes are IoU, recall, class, area range and detection cap; -1 marks an absent class.
    means = evaluator.eval["precision"][..., 0, -1].mean(axis=(0, 1)).tolist()
    by_class = {n: ap if ap >= 0 else None for n, ap in zip(split.class_names, means, strict=True)}
    names = [*_AP_NAMES, *(f"AR{max_count}" for max_count in evaluator.params.maxDets)]
    details = zip(names, evaluator.stats[1:].tolist(), strict=False)
    return by_class, {name: value for name, value in details if value >= 0}


def _build_records(
    image_id: int, corners: np.ndarray, **columns: np.ndarray
) -> Iterator[dict[str, Any]]:
    columns["bbox"] = boxes.convert_to_xywh(corners)
    for values in zip(*(column.tolist() for column in columns.values()), strict=True):
        yield dict(zip(columns, values, strict=True), image_id=image_id)


def _build_index(split: Split, records: list[dict[str, Any]]) -> COCO:
    index = COCO()
    index.dataset = {
        "images": [{"id": id} for id in range(len(split))],
        "categories": [{"id": id} for id in range(len(split.class_names))],
        # A match with annotation 0 would count as no match.
        "annotations": [record | {"id": id} for id, record in enumerate(records, 1)],
    }
    index.createIndex()
    return index
