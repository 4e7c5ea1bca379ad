"""The rows of a YOLO label file: boxes, detections, poses, polygons and oriented boxes."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched

from keras_yolo import scan
from keras_yolo.datasets import shapes, tree
from keras_yolo.datasets.annotations import Entry, Object
from keras_yolo.datasets.formats import yolo_columns
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError
from keras_yolo.files import read_text

MAX_LABEL_MB = 16
_MAX_FRACTION = 1.5
_MAX_EVIDENCE_FILES, _MAX_EVIDENCE_LINES = 500, 50  # The second limit is for each file.
_POSE_OR_POLYGON = (
    "is valid both as keypoints and as a polygon. For keypoints, set `kpt_shape` in "
    "data.yaml. For a polygon, repeat its last point."
)
_SEPARATING_COMMA = re.compile(r",\s|\s,|\.\d*,|,[-\d]*\.")


@dataclass(frozen=True)
class RowParser:
    files: Tree
    labels: Sequence[str]  # the label files of the dataset
    class_names: Sequence[str]
    keypoint_value_count: int = 0  # the product of `kpt_shape`
    _columns: dict[str | None, yolo_columns.Columns] = field(default_factory=dict, init=False)

    def __call__(self, entry: Entry) -> None:
        objects: dict[tuple[float, ...], Object] = {}  # A repeated row is one object.
        for line_number, line in enumerate(read_text(entry.origin, MAX_LABEL_MB).splitlines(), 1):
            try:
                values = _parse_values(line)
            except ValueError as error:
                raise UserError(
                    f"{entry.origin}, line {line_number}: {self.files.quote(line, entry.origin)} "
                    "is not numbers. Write `class x y width height`, with spaces between them."
                ) from error
            try:
                if values:
                    objects[values] = self._parse_object(values, entry.origin)
            except ValueError as error:
                # The message has values from the file.
                cause = "not a valid row." if self.files.is_foreign(entry.origin) else error
                raise UserError(f"{entry.origin}, line {line_number}: {cause}") from error
        entry.objects, entry.fractions = list(objects.values()), True

    def _parse_object(self, row: tuple[float, ...], path: str) -> Object:
        index, values = row[0], row[1:]
        if not index.is_integer() or not 0 <= index < len(self.class_names):
            raise ValueError(
                f"class {index:g} is not in 0 to {len(self.class_names) - 1}. "
                "Correct it, or add its name to the class names."
            )
        is_box = len(values) == 4 or self._starts_with_box(values)
        if len(values) == 5:
            values = values[1:] if self._has_leading_confidence(values, path) else values[:4]
        elif is_box:
            values = values[:4]
        elif self.keypoint_value_count:
            raise ValueError(
                f"{len(row)} columns, but `kpt_shape` implies {5 + self.keypoint_value_count}. "
                "Correct the row."
            )
        elif yolo_columns.is_parallelogram(values[:-1]):  # an oriented box with a confidence
            values = values[:-1]
        elif len(values) < 6 or len(values) % 2:
            raise ValueError(
                f"{len(row)} columns. A box has 5, or 6 with a confidence, and a polygon has a "
                "class and three or more points. For keypoints, set `kpt_shape` in data.yaml."
            )
        elif self._has_keypoint_pairs(path):
            is_box, values = True, values[:4]
        if max(map(abs, values)) > _MAX_FRACTION:
            raise ValueError(
                f"{max(values, key=abs):g} is not a fraction of the image. "
                "Divide pixels by the image's width and height."
            )
        box = shapes.convert_center_box(*values) if is_box else shapes.enclose_coordinates(values)
        return Object(self.class_names[int(index)], box)

    def _has_leading_confidence(self, values: tuple[float, ...], path: str) -> bool:
        is_leading = self._infer_columns(path).has_leading_confidence
        if is_leading is None:  # The dataset has few such rows, or files in both orders.
            if path not in self._columns:
                self._columns[path] = yolo_columns.infer_columns(_read_rows([path]))
            is_leading = self._columns[path].has_leading_confidence
        # Pixels have a message of their own.
        if is_leading is None and max(values[1:4]) <= _MAX_FRACTION:
            raise ValueError(
                "6 columns, and the dataset's rows do not show whether the confidence is the "
                "second or the last. Remove it, leaving `class x y width height`."
            )
        return bool(is_leading)

    def _has_keypoint_pairs(self, path: str) -> bool:
        has_pairs = self._infer_columns(path).has_keypoint_pairs
        if has_pairs is None:
            raise ValueError(_POSE_OR_POLYGON)
        return has_pairs

    def _infer_columns(self, path: str) -> yolo_columns.Columns:
        """Infer the columns from `labels`, or from the siblings of a `path` outside the root."""
        directory = None if self.files.contains(path) else tree.get_directory(path)
        if directory not in self._columns:
            paths = self.labels
            if directory:
                names = scan.filter_by_suffix(sorted(os.listdir(directory)), ".txt")
                paths = [os.path.join(directory, name) for name in names]
            sampled_paths = paths[:: len(paths) // _MAX_EVIDENCE_FILES + 1]
            self._columns[directory] = yolo_columns.infer_columns(_read_rows(sampled_paths))
        return self._columns[directory]

    def _starts_with_box(self, values: tuple[float, ...]) -> bool:
        extra = values[4:]
        if len(extra) == 1:  # a confidence or a track id
            return True
        if self.keypoint_value_count:
            return len(extra) - self.keypoint_value_count in (0, 1)
        # Keypoints with visibility flags and an optional confidence, unless it is also a polygon.
        flags = extra[2::3]
        if not flags or len(extra) % 3 == 2 or not set(flags) <= {0, 1, 2}:
            return False
        if len(extra) % 3 == 1:
            return 2 in flags
        return 2 in flags or len(values) % 2 == 1 or not any(extra) or _is_plausible_pose(values)


def _is_plausible_pose(values: tuple[float, ...]) -> bool:
    """Return whether `values` are a box inside the image, and keypoints with flags inside it."""
    if not yolo_columns.is_box_inside_image(values[:4]):
        return False
    points = [(x, y) for x, y, flag in batched(values[4:], 3, strict=True) if flag]
    # Every third value of a longer polygon is not 1 by coincidence.
    if len(points) >= 4:
        return True
    is_plausible = bool(points) and all(
        yolo_columns.is_point_inside_box(x, y, values[:4]) for x, y in points
    )
    if is_plausible and (0, 0, 0) not in batched(values[4:], 3, strict=True):
        raise ValueError(_POSE_OR_POLYGON)
    return is_plausible


def _read_rows(paths: Iterable[str]) -> list[yolo_columns.Values]:
    """Return the first rows of each of `paths`, without their class indices."""
    rows = []
    for path in paths:
        with suppress(UserError, ValueError):  # Reading its split reports the file.
            lines = read_text(path, MAX_LABEL_MB).splitlines()[:_MAX_EVIDENCE_LINES]
            rows += [_parse_values(line)[1:] for line in lines]
    return rows


def _parse_values(line: str) -> tuple[float, ...]:
    line = line.replace(";", " ")
    if "," in line:
        is_separator = _SEPARATING_COMMA.search(line) or len(line.split()) == 1
        line = line.replace(",", " " if is_separator else ".")
    return tuple(map(float, line.split()))
