"""COCO's JSON, in the official layout and in those that labelling tools save."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import Any

from keras_yolo.datasets import shapes, tree
from keras_yolo.datasets.annotations import Layout, Object
from keras_yolo.datasets.formats import documents, parsing
from keras_yolo.datasets.formats.documents import Document, Record
from keras_yolo.datasets.formats.reader import Content, contains_all, starts_with
from keras_yolo.datasets.problems import Problems
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError
from keras_yolo.records import clean_name

MAX_JSON_MB = parsing.MAX_JSON_MB
_FORMAT = "COCO JSON"
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "labels_")
_BACKGROUND_NAMES = ("_background_", "__background__")
_CVAT_LICENSES = [{"name": "", "id": 0, "url": ""}]

type Json = dict[str, Any]


def probe(content: Content) -> bool:
    """Return whether `content` looks like a COCO label file."""
    if not starts_with(content, b"{"):
        return False
    # Parsing an oversized file names the limit.
    return len(content) > MAX_JSON_MB * 2**20 or contains_all(content, b'"images"', b'"file_name"')


def read(files: Tree, labels: Sequence[str]) -> Layout:
    """Return the layout of the dataset `files`, whose label files are `labels`."""
    other_tasks = {path for path in labels if tree.get_file_name(path).startswith(_OTHER_TASKS)}
    if not any(tree.get_file_name(path).startswith("instances_") for path in labels):
        other_tasks = {p for p in other_tasks if tree.get_file_name(p).startswith("captions_")}
    cause = "annotates another task than detection. Pass its path to read it."
    files.problems.add_files("other task", sorted(other_tasks), cause)
    paths = [path for path in labels if path not in other_tasks]
    return documents.build_layout(files, paths, partial(_parse, files.problems))


def load_json(path: str | os.PathLike[str]) -> Any:
    """Parse the COCO file at `path`, without keeping segmentations that are not needed."""
    return parsing.parse_json(os.fspath(path), _drop_segmentation)


def normalize_id(id: object) -> str:
    """Return one key for an `id` of `7`, `7.0` or `"7"`."""
    return str(int(id)) if isinstance(id, float) and id.is_integer() else str(id).strip()


def _drop_segmentation(item: Json) -> Json:
    """Keep only the type of a segmentation that has a box, as it is most of a file's memory."""
    if (segmentation := item.get("segmentation")) and _has_box(item):
        item["segmentation"] = "mask" if isinstance(segmentation, dict) else "polygon"
    return item


def _has_box(annotation: Json) -> bool:
    return annotation.get("bbox") not in (None, [], [0, 0, 0, 0])


def _parse(problems: Problems, path: str) -> Document:
    document = load_json(path)
    with parsing.translate_errors(path, _FORMAT):
        annotations = document.get("annotations") or ()
        categories = _parse_categories(document["categories"], annotations, path)
        names = {key: name for key, (_, name) in categories.items()}
        is_cvat = document.get("licenses") == _CVAT_LICENSES
        by_image = defaultdict(list)
        for annotation in annotations:
            by_image[normalize_id(annotation["image_id"])].append(annotation)
        records: dict[str, Record] = {}
        for image in document["images"]:
            key = normalize_id(image["id"])
            if key in records:
                raise UserError(f"{path}: two images have the id {key}. Give each its own.")
            size = parsing.parse_size(image.get("width"), image.get("height"))
            record = records[key] = Record(str(image["file_name"]), size=size, id=image["id"])
            # A document without annotations withholds them, unless it describes one image.
            if annotations or len(document["images"]) == 1:
                parse = partial(_parse_objects, by_image.pop(key, []), names, is_cvat)
                record.parse_objects(path, _FORMAT, parse)
    for key in by_image:
        problems.skip(UserError(f"{path}: annotations name the unlisted image {key}. List it."))
    documents.detect_fractions(list(records.values()))
    category_ids = {name: id for id, name in categories.values()}
    return Document(list(records.values()), list(category_ids), category_ids)


def _parse_categories(
    table: list[Json], annotations: Sequence[Json], path: str
) -> dict[str, tuple[int | str, str]]:
    """Return the id and name of each class by key, in the order of the ids."""
    if unnamed := [row["id"] for row in table if row["name"] in (None, "")]:
        raise UserError(f"{path}: category {unnamed[0]} has no name. Give it one.")
    categories: dict[str, tuple[int | str, str]] = {}
    for row in sorted(table, key=lambda row: normalize_id(row["id"]).zfill(20)):
        key, name = normalize_id(row["id"]), clean_name(row["name"])
        if categories.setdefault(key, (row["id"], name))[1] != name:
            raise UserError(f"{path}: two categories have the id {key}. Give each its own.")
    # Roboflow lists the project as the parent of every class, and LabelMe lists the background.
    parents = {str(row.get("supercategory")) for row in table}
    placeholders = {
        normalize_id(row["id"])
        for row in table
        if row["name"] in _BACKGROUND_NAMES
        or (row["name"] in parents and row.get("supercategory") in ("none", "", None))
    }
    if placeholders:
        placeholders -= {normalize_id(annotation.get("category_id")) for annotation in annotations}
    return {key: category for key, category in categories.items() if key not in placeholders}


def _parse_objects(annotations: list[Json], names: dict[str, str], is_cvat: bool) -> list[Object]:
    objects = []
    for annotation in annotations:
        key = normalize_id(annotation.get("category_id"))
        if key not in names:
            raise ValueError(f"category {key} is not in `categories`")
        box = left, top, right, bottom = _parse_box(annotation)
        area = float(annotation.get("area", abs((right - left) * (bottom - top))) or 0)
        is_crowd = annotation.get("iscrowd") in (1, "1")
        segmentation, attributes = annotation.get("segmentation"), annotation.get("attributes")
        attributes = attributes if isinstance(attributes, dict) else {}
        if attributes.get("rotation") and not segmentation:  # CVAT stores the unrotated box.
            box = shapes.enclose_rotated_box(box, float(attributes["rotation"]))
        is_mask = segmentation == "mask" or isinstance(segmentation, dict)
        if is_mask and (is_cvat or "occluded" in attributes):  # CVAT flags every mask as a crowd.
            is_crowd = any(attributes.get(name) in (1, "true") for name in ("is_crowd", "iscrowd"))
        objects.append(Object(names[key], box, False, is_crowd, area))
    return objects


def _parse_box(annotation: Json) -> shapes.Box:
    if not _has_box(annotation):
        segmentation = annotation.get("segmentation")
        if isinstance(segmentation, dict):
            return _enclose_mask(segmentation)
        if segmentation:
            polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
            return shapes.enclose_coordinates([value for polygon in polygons for value in polygon])
        keypoints = batched(annotation.get("keypoints") or (), 3, strict=True)
        if points := [(x, y) for x, y, visibility in keypoints if visibility]:
            return shapes.enclose_points(points)
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (KeyError, TypeError, ValueError) as error:
        value = str(annotation.get("bbox"))[:60]
        raise ValueError(f"`bbox` is {value}, not [x, y, width, height]") from error
    return left, top, left + width, top + height


def _enclose_mask(mask: Json) -> shapes.Box:
    if isinstance(mask["counts"], str):
        from pycocotools.mask import toBbox

        left, top, width, height = toBbox(mask).tolist()
        return left, top, left + width, top + height
    # The mask is column-major.
    top, left, bottom, right = shapes.enclose_run_lengths(mask["counts"], mask["size"][0])
    return left, top, right, bottom
