"""Create ML's JSON, with Apple's keys or with those of Roboflow, LabelImg and RectLabel."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from keras_yolo.datasets import shapes
from keras_yolo.datasets.annotations import Layout, Object
from keras_yolo.datasets.formats import documents
from keras_yolo.datasets.formats.documents import Document, Record
from keras_yolo.datasets.formats.parsing import (
    parse_class_name,
    parse_json,
    parse_number,
    translate_errors,
)
from keras_yolo.datasets.formats.reader import Content, contains_all, starts_with
from keras_yolo.datasets.tree import Tree

_FORMAT = "Create ML JSON"
_IMAGE_KEYS = ("image", "imagefilename", "imageFilename", "path")


def probe(content: Content) -> bool:
    """Return whether `content` looks like a Create ML label file."""
    if not starts_with(content, b"[") or content.find(b'"annotation') < 0:
        return False
    if contains_all(content, b'"coordinates"', b'"label"'):
        return True
    # A file of background images has no coordinates. Label Studio has an `image` key too.
    is_label_studio = content.find(b'"data"') >= 0 or content.find(b'"annotation_id"') >= 0
    return content.find(b'"image') >= 0 and not is_label_studio


def read(files: Tree, labels: Sequence[str]) -> Layout:
    """Return the layout of the dataset `files`, whose label files are `labels`."""
    return documents.build_layout(files, labels, _parse, omits_background=True)


def _parse(path: str) -> Document:
    records = []
    with translate_errors(path, _FORMAT):
        for item in parse_json(path):
            record = Record(str(item[next(filter(item.get, _IMAGE_KEYS), "image")]))
            records.append(record.parse_objects(path, _FORMAT, partial(_parse_objects, item)))
    documents.detect_fractions(records)
    return Document(records)


def _parse_objects(item: dict[str, Any]) -> Iterator[Object]:
    for annotation in item["annotation" if "annotation" in item else "annotations"] or ():
        coordinates = annotation["coordinates"]
        values = (parse_number(coordinates[key]) for key in ("x", "y", "width", "height"))
        yield Object(parse_class_name(annotation["label"]), shapes.convert_center_box(*values))
