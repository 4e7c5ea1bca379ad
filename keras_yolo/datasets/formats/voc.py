"""PASCAL VOC's XML, in the devkit's layout and in those that labelling tools save."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from keras_yolo.datasets import shapes
from keras_yolo.datasets.annotations import Entry, Layout, Object
from keras_yolo.datasets.formats import per_image
from keras_yolo.datasets.formats.parsing import parse_number, parse_size, parse_xml
from keras_yolo.datasets.formats.reader import Content
from keras_yolo.datasets.pairing import pair_files
from keras_yolo.datasets.split_lists import find_split_lists
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError, format_cause
from keras_yolo.records import clean_name

MAX_XML_MB = 16
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def probe(content: Content) -> bool:
    """Return whether `content` looks like a VOC label file."""
    head = content[:4096]
    return any(tag in head for tag in (b"<annotation>", b"<annotation ", b"<annotation/"))


def read(files: Tree, labels: Sequence[str]) -> Layout:
    """Return the layout of the dataset `files`, whose label files are `labels`."""
    pairs = pair_files(files, files.images, labels, _read_image_reference)
    return per_image.build_layout(files, pairs, find_split_lists(files.files), _parse_label)


def convert_from_one_based(left: float, top: float, right: float, bottom: float) -> shapes.Box:
    """Convert VOC's inclusive, one-based `left`, `top`, `right` and `bottom` to a box.

    Swapped corners stay swapped.
    """
    (left, right), (top, bottom) = (
        (max(start - 1, min(start, 0)), end) if start <= end else (start, max(end - 1, 0))
        for start, end in ((left, right), (top, bottom))
    )
    return left, top, right, bottom


def _parse_root(path: str) -> Element:
    root = parse_xml(path, MAX_XML_MB)
    if root.tag != "annotation":
        raise UserError(f"{path}: starts with <{root.tag}>, not VOC's <annotation>. Move it away.")
    return root


def _read_image_reference(path: str) -> str:
    try:
        return _parse_root(path).findtext("filename", "").strip()
    except UserError:  # Parsing its labels reports the error.
        return ""


def _parse_label(entry: Entry) -> None:
    root = _parse_root(entry.origin)
    # The LabelMe web tool keeps deleted objects.
    elements = [item for item in root.findall("object") if item.findtext("deleted") != "1"]
    entry.objects = [_parse_object(element, entry.origin) for element in elements]
    entry.fractions = shapes.are_fractions(item.box for item in entry.objects)
    for item, element in zip(entry.objects, elements, strict=True):
        if not entry.fractions and _has_corners(element):
            item.box = convert_from_one_based(*item.box)
        if element.find("attributes") is not None:  # CVAT
            degrees = element.findtext("attributes/attribute[name='rotation']/value") or 0
            try:
                item.box = shapes.enclose_rotated_box(item.box, parse_number(degrees))
            except ValueError as error:
                raise UserError(f"{entry.origin}: rotation {degrees!r} is no number.") from error
    entry.declared_size = parse_size(root.findtext("size/width"), root.findtext("size/height"))


def _parse_object(element: Element, path: str) -> Object:
    name = clean_name(element.findtext("name", ""))
    try:
        box = _parse_box(element)
    except ValueError as error:
        raise UserError(
            f"{path}: the box of {name!r} is invalid ({format_cause(error)}). "
            "Write four numbers, with a decimal point."
        ) from error
    if not name or box is None:
        raise UserError(f"{path}: an <object> lacks its <name> or <bndbox>. Add it.")
    return Object(name, box, element.findtext("difficult", "").strip().lower() in ("1", "true"))


def _has_corners(element: Element) -> bool:
    box = element.find("bndbox")
    return box is not None and box.find("x1") is None


def _parse_box(element: Element) -> shapes.Box | None:
    box = element.find("bndbox")
    if box is not None and _has_corners(element):
        left, top, right, bottom = (parse_number(box.findtext(tag, "")) for tag in _CORNER_TAGS)
        return left, top, right, bottom
    if (rotated := element.find("robndbox")) is not None:  # roLabelImg, in radians
        tags = ("cx", "cy", "w", "h", "angle")
        *values, angle = (parse_number(rotated.findtext(tag, "")) for tag in tags)
        return shapes.enclose_rotated_box(shapes.convert_center_box(*values), math.degrees(angle))
    if (polygon := element.find("polygon") if box is None else box) is None:
        return None
    xs, ys = (  # <x1>, <x2> and so on, or <pt><x>
        [parse_number(e.text or "") for e in polygon.iter() if e.tag.rstrip("0123456789") == axis]
        for axis in "xy"
    )
    return shapes.enclose_points(zip(xs, ys, strict=True))
