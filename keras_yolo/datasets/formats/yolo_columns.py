"""What the columns of YOLO rows mean, where one row cannot tell but a dataset's rows can."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from keras_yolo.datasets import shapes

type Values = tuple[float, ...]  # a row without its class index

TOLERANCE = 0.02  # as a fraction of the image
_CORNER_TOLERANCE = 1e-3
_MIN_EVIDENCE_ROWS = 3  # to depart from the usual meaning of the columns
_MIN_MISFIT_RATIO = 4  # between the rejected column order and the accepted one
_MIN_POSE_FRACTION = 0.9  # A few keypoints are labelled outside their box.
_MIN_DISTINCT_POSE_FRACTION = 0.25


@dataclass(frozen=True)
class Columns:
    """The meaning of a dataset's columns. None where its rows fit both meanings."""

    has_leading_confidence: bool | None  # `class confidence x y width height`
    has_keypoint_pairs: bool | None  # a box and keypoints without flags, instead of a polygon


def infer_columns(rows: Sequence[Values]) -> Columns:
    """Decide the meaning of the columns of `rows`, which come from one dataset."""
    return Columns(
        _detect_leading_confidence([row for row in rows if len(row) == 5]),
        _detect_keypoint_pairs([row for row in rows if len(row) >= 4 and len(row) % 2 == 0]),
    )


def is_box_inside_image(values: Values) -> bool:
    """Return whether the `values` x, y, width and height are a box inside the image."""
    left, top, right, bottom = shapes.convert_center_box(*values)
    return min(values[2:]) > 0 and min(left, top, 1 - right, 1 - bottom) >= -TOLERANCE


def is_point_inside_box(x: float, y: float, values: Values) -> bool:
    """Return whether `x`, `y` is inside the box with the `values` x, y, width and height."""
    left, top, right, bottom = shapes.convert_center_box(*values)
    return min(x - left, y - top, right - x, bottom - y) >= -TOLERANCE


def is_parallelogram(values: Values) -> bool:
    """Return whether `values` are the corners of an oriented box, which scaling by axis shears."""
    return len(values) == 8 and all(
        abs(first - second + third - fourth) < _CORNER_TOLERANCE
        for first, second, third, fourth in (values[::2], values[1::2])
    )


def _detect_leading_confidence(rows: Sequence[Values]) -> bool | None:
    trailing_misfit_count = sum(not is_box_inside_image(row[:4]) for row in rows)
    leading_misfit_count = sum(not is_box_inside_image(row[1:]) for row in rows)
    if leading_misfit_count > _MIN_MISFIT_RATIO * trailing_misfit_count:
        return False
    if trailing_misfit_count >= max(_MIN_MISFIT_RATIO * leading_misfit_count, _MIN_EVIDENCE_ROWS):
        return True
    return None


def _detect_keypoint_pairs(rows: Sequence[Values]) -> bool | None:
    length_counts = Counter(map(len, rows))
    del length_counts[4]  # Plain boxes are mixed with polygons, but not with poses.
    if not length_counts or max(length_counts.values()) < _MIN_POSE_FRACTION * len(rows):
        return False
    poses = [row for row in rows if len(row) > 4 and _fits_pose(row)]
    # A compact polygon can fit too, but its second point is then inside the box like the others.
    distinct_count = sum(not is_point_inside_box(row[2], row[3], row[:4]) for row in poses)
    is_distinct = distinct_count >= max(_MIN_EVIDENCE_ROWS, _MIN_DISTINCT_POSE_FRACTION * len(rows))
    fits_pose = len(poses) >= _MIN_POSE_FRACTION * len(rows)
    return fits_pose if fits_pose == is_distinct else None


def _fits_pose(row: Values) -> bool:
    is_closed_polygon = any(row[-2:]) and row[-2:] in (row[:2], row[-4:-2])
    if is_closed_polygon or is_parallelogram(row) or not is_box_inside_image(row[:4]):
        return False
    # An unlabelled keypoint is at 0, 0 or -1, -1.
    points = [point for point in batched(row[4:], 2, strict=True) if max(point) > 0]
    return all(is_point_inside_box(x, y, row[:4]) for x, y in points)
