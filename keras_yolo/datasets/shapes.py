"""The enclosing boxes of the shapes that labelling tools draw."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, batched
from typing import NamedTuple

from keras_yolo.datasets.annotations import Object
from keras_yolo.datasets.problems import Problems

type Box = tuple[float, float, float, float]  # left, top, right, bottom


class Shape(NamedTuple):
    name: str
    box: Box
    group: Hashable = None  # equal for the parts of one object
    is_rectangle: bool = False


def enclose_points(points: Iterable[Sequence[float]]) -> Box:
    """Return the box around the (x, y) `points`."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):  # `min` and `max` can drop a NaN.
        raise ValueError("a coordinate is not a finite number")
    return min(xs), min(ys), max(xs), max(ys)


def enclose_coordinates(values: Sequence[float]) -> Box:
    """Return the box around the points whose `values` are x1, y1, x2, y2 and so on."""
    return enclose_points(zip(values[::2], values[1::2], strict=True))


def enclose_rotated_box(box: Box, degrees: float, pivot: Sequence[float] | None = None) -> Box:
    """Return the box around `box` rotated clockwise by `degrees` about `pivot` or its center."""
    if not degrees:
        return box
    left, top, right, bottom = box
    pivot_x, pivot_y = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x in (left, right) for y in (top, bottom)]
    return enclose_points(
        (pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos) for x, y in offsets
    )


def enclose_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Box:
    """Return the box around the ellipse at `x`, `y`.

    Its semi-axes are `radius_x` and `radius_y`, rotated by `degrees`.
    """
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cos, radius_y * sin)
    half_height = math.hypot(radius_x * sin, radius_y * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height


def enclose_runs(runs: Iterable[tuple[int, int]], width: int) -> Box:
    """Return the box around `runs` of (first, last) offsets in a row-major mask of `width`."""
    corners = []
    for first, last in runs:
        (top, left), (bottom, right) = divmod(first, width), divmod(last, width)
        if top != bottom:
            left, right = 0, width - 1
        corners += [(left, top), (right + 1, bottom + 1)]
    return enclose_points(corners or [(0, 0)])


def enclose_run_lengths(lengths: Iterable[int], width: int) -> Box:
    """Return the box around a row-major mask of `width`, given its run `lengths`.

    The runs alternate, starting with background.
    """
    runs = batched(accumulate(lengths), 2, strict=False)
    return enclose_runs(((run[0], run[-1] - 1) for run in runs if run[-1] > run[0]), width)


def convert_center_box(x: float, y: float, width: float, height: float) -> Box:
    """Return the corners of the box with center `x`, `y` and size `width`, `height`."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def merge_groups(shapes: Iterable[Shape]) -> list[Object]:
    """Return one object for the outlines in `shapes` that share a class and a group.

    Each rectangle is an object of its own, and replaces the outlines of its group.
    """
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[index if shape.group is None else (shape.name, shape.group)].append(shape)
    objects = []
    for parts in groups.values():
        boxes = [part.box for part in parts if part.is_rectangle]
        boxes = boxes or [enclose_coordinates([value for part in parts for value in part.box])]
        objects += [Object(parts[0].name, box) for box in boxes]
    return objects


def are_fractions(boxes: Iterable[Sequence[float]]) -> bool:
    """Return whether `boxes` all lie within the first pixel, so that they cannot be in pixels."""
    has_fraction = False
    for box in boxes:
        if max(box) > 1.5:
            return False
        has_fraction = has_fraction or any(value % 1 for value in box)
    return has_fraction


def report_ignored_shape(problems: Problems, origin: str, kind: str, name: str) -> None:
    """Report to `problems` that a shape of `kind` and class `name` in `origin` gives no box."""
    problems.add("ignored shape", f"{origin}: the {kind} {name!r} gives no box.")
