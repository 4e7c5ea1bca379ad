"""LabelMe's JSON, one file for each image. AnyLabeling and X-AnyLabeling write it too."""

import base64
import math
import os
import tempfile
import zlib
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from keras_yolo.datasets import shapes, tree
from keras_yolo.datasets.annotations import Entry, Layout
from keras_yolo.datasets.formats import per_image
from keras_yolo.datasets.formats.parsing import (
    parse_class_name,
    parse_json,
    parse_size,
    translate_errors,
)
from keras_yolo.datasets.formats.reader import Content, contains_all
from keras_yolo.datasets.pairing import pair_files
from keras_yolo.datasets.problems import Problems
from keras_yolo.datasets.split_lists import find_split_lists
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError

_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_RESERVED_LABELS = ("__ignore__", "_background_")


def probe(content: Content) -> bool:
    """Return whether `content` looks like a LabelMe label file."""
    return contains_all(content, b'"shapes"', b'"imagePath"')


def read(files: Tree, labels: Sequence[str]) -> Layout:
    """Return the layout of the dataset `files`, whose label files are `labels`."""
    pairs = pair_files(files, files.images, labels, _read_image_reference)
    parse_label = partial(_parse_label, files.problems)
    return per_image.build_layout(files, pairs, find_split_lists(files.files), parse_label)


def _read_image_reference(path: str) -> str:
    try:
        with translate_errors(path, "LabelMe JSON"):
            return str(parse_json(path)["imagePath"] or "")
    except UserError:  # Parsing its labels reports the error.
        return ""


def _parse_label(problems: Problems, entry: Entry) -> None:
    document = parse_json(entry.origin)
    with translate_errors(entry.origin, "LabelMe JSON"):
        parsed = []
        for shape in document["shapes"]:
            name, kind = parse_class_name(shape["label"]), shape.get("shape_type") or "polygon"
            if kind in _SHAPES_WITHOUT_AREA or name in _RESERVED_LABELS:
                shapes.report_ignored_shape(problems, entry.origin, kind, name)
            else:
                box = _enclose_shape(kind, shape["points"])
                parsed.append(shapes.Shape(name, box, shape.get("group_id"), kind == "rectangle"))
        entry.objects = shapes.merge_groups(parsed)
        entry.declared_size = parse_size(document.get("imageWidth"), document.get("imageHeight"))
        if entry.image is None and document.get("imageData"):
            entry.image = _extract_image(entry.origin, document)


def _enclose_shape(kind: str, points: list[list[float]]) -> shapes.Box:
    if kind == "circle":  # The center, and a point on the circle.
        (x, y), radius = points[0], math.dist(*points)
        return shapes.enclose_ellipse(x, y, radius, radius, 0)
    left, top, right, bottom = shapes.enclose_points(points)
    if kind == "mask":  # The first and the last pixel of the mask's bitmap.
        return left, top, right + 1, bottom + 1
    return left, top, right, bottom


@cache
def _get_extraction_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="keras-yolo-labelme-")


def _extract_image(path: str, document: dict[str, Any]) -> str:
    """Write the image that the label file embeds to a temporary file of the label's name."""
    directory_hash = zlib.crc32(os.fsencode(tree.get_directory(path)))
    directory = os.path.join(_get_extraction_directory().name, f"{directory_hash:08x}")
    os.makedirs(directory, exist_ok=True)
    data = base64.b64decode(document["imageData"])
    suffix = ".png" if data.startswith(b"\x89PNG") else ".jpg"
    image = os.path.join(directory, tree.get_base_name(path) + suffix)
    with open(image, "wb") as file:
        file.write(data)
    return image
