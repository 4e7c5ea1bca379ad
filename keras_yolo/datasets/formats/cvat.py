"""CVAT's XML 1.1: job, task and project exports for images, and task exports for video."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from xml.etree.ElementTree import Element

from keras_yolo.datasets import shapes, tree
from keras_yolo.datasets.annotations import Layout, Object
from keras_yolo.datasets.formats import documents
from keras_yolo.datasets.formats.documents import Document, Record
from keras_yolo.datasets.formats.parsing import (
    parse_class_name,
    parse_number,
    parse_size,
    parse_xml,
    translate_errors,
)
from keras_yolo.datasets.formats.reader import Content
from keras_yolo.datasets.problems import Problems
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError

MAX_XML_MB = 256
_FORMAT = "CVAT XML"
_TYPES_WITHOUT_AREA = ("tag", "points", "polyline")


def probe(content: Content) -> bool:
    """Return whether `content` looks like a CVAT label file."""
    return b"<annotations>" in content[:4096] or b"<annotations " in content[:4096]


def read(files: Tree, labels: Sequence[str]) -> Layout:
    """Return the layout of the dataset `files`, whose label files are `labels`."""
    return documents.build_layout(
        files, labels, partial(_parse, files.problems), states_splits=True
    )


def _parse(problems: Problems, path: str) -> Document:
    root = parse_xml(path, MAX_XML_MB)
    with translate_errors(path, _FORMAT):
        task_subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
        records = []
        for image in [*root.findall("image"), *_convert_tracks(root, path)]:
            name, subset = image.attrib["name"], image.get("subset")
            record = Record(
                f"{subset}/{name}"
                if subset
                else name,  # A project has a directory for each subset.
                size=parse_size(image.get("width"), image.get("height")),
                split=tree.find_split_in_name(subset or task_subset),
            )
            parse = partial(_parse_shapes, image, f"{path}, image {name}", problems)
            records.append(record.parse_objects(path, _FORMAT, parse))
        class_names = [
            parse_class_name(label.findtext("name"))
            for label in root.findall("meta/*/labels/label")
            if label.findtext("type") not in _TYPES_WITHOUT_AREA and not label.findtext("parent")
        ]
    return Document(records, class_names)


def _convert_tracks(root: Element, path: str) -> Iterable[Element]:
    """Return an <image> for each frame of a video export. CVAT writes interpolated shapes too."""
    tracks = root.findall("track")
    if tracks and root.find("meta/project") is not None:
        raise UserError(f'{path}: a project with tracks is not read. Export "CVAT for images".')
    frames = defaultdict(list)
    for track in tracks:
        for shape in track:
            if shape.get("outside") != "1" and "frame" in shape.attrib:
                shape.set("label", track.attrib["label"])
                frames[int(shape.attrib["frame"])].append(shape)
    for frame, frame_shapes in sorted(frames.items()):
        image = Element("image", name=f"frame_{frame:06d}")
        image.extend(frame_shapes)
        yield image


def _parse_shapes(image: Element, origin: str, problems: Problems) -> list[Object]:
    parsed = []
    for element in image:
        if element.tag == "tag" or element.get("outside") == "1":
            continue
        name = parse_class_name(element.get("label"))
        if box := _enclose_shape(element):
            group = element.get("group_id") if element.get("group_id") != "0" else None
            parsed.append(shapes.Shape(name, box, group, element.tag == "box"))
        else:
            shapes.report_ignored_shape(problems, origin, element.tag, name)
    return shapes.merge_groups(parsed)


def _enclose_shape(element: Element) -> shapes.Box | None:
    def get_values(*names: str) -> list[float]:
        return [parse_number(element.attrib[name]) for name in names]

    degrees = parse_number(element.get("rotation", 0))
    match element.tag:
        case "box":
            left, top, right, bottom = get_values("xtl", "ytl", "xbr", "ybr")
            return shapes.enclose_rotated_box((left, top, right, bottom), degrees)
        case "ellipse":
            x, y, radius_x, radius_y = get_values("cx", "cy", "rx", "ry")
            return shapes.enclose_ellipse(x, y, radius_x, radius_y, degrees)
        case "polygon":
            return shapes.enclose_points(_parse_points(element))
        case "mask":
            x, y, width = get_values("left", "top", "width")
            lengths = map(int, element.attrib["rle"].split(","))
            left, top, right, bottom = shapes.enclose_run_lengths(lengths, int(width))
            return x + left, y + top, x + right, y + bottom
        case "cuboid":
            corners = [f"{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br")]
            return shapes.enclose_points(get_values(f"x{c}", f"y{c}") for c in corners)
        case "skeleton":
            visible = [joint for joint in element.findall("points") if joint.get("outside") != "1"]
            points = [point for joint in visible for point in _parse_points(joint)]
            return shapes.enclose_points(points) if len(points) > 1 else None
    return None


def _parse_points(element: Element) -> list[list[float]]:
    return [list(map(float, point.split(","))) for point in element.attrib["points"].split(";")]
