"""Tiled inference: the views of a large image, and merging their detections.

A view is a region that the network sees. View 0 is the whole image, and the others are tiles.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, product
from numbers import Integral

import numpy as np

from keras_yolo import boxes
from keras_yolo.errors import UserError, format_argument
from keras_yolo.records import Detections

type TileLike = int | str | None  # a side in pixels, or "none"
MIN_TILE_SIZE = 32
_MIN_OVERLAP = 0.25  # of neighboring tiles, as a fraction of their side
_EDGE_MARGIN = 0.02  # A box this near to a tile's inner edge is truncated. A fraction of the side.
_MAX_MATCH_IOU = 0.5  # Two views' boxes of one object differ, whatever the threshold within a view.
MIN_SCORE_RATIO = 0.5  # A match extends a truncated box only with this fraction of its score.
_TOP_LEFT, _BOTTOM_RIGHT = np.array([0, 1, 0, 1]), np.array([2, 3, 2, 3])
_OUTWARD = np.array([-1, -1, 1, 1])


def parse_tile(tile: TileLike) -> int | None:
    """Return the side in pixels that `tile` states, or None for None and "none"."""
    if tile is None or str(tile).lower() == "none":
        return None
    is_integer = isinstance(tile, Integral) or (isinstance(tile, str) and tile.isdecimal())
    if not is_integer or int(tile) < MIN_TILE_SIZE:
        raise UserError(
            f"{format_argument('tile', tile)}: expected the side of a tile in pixels, "
            f"at least {MIN_TILE_SIZE}, or none."
        )
    return int(tile)


def normalize_tile(tile: TileLike) -> TileLike:
    """Return a valid `tile` as its side in pixels, "none", or None if it is not given."""
    return None if tile is None else parse_tile(tile) or "none"


def list_views(image_size: tuple[int, int], tile_size: int) -> np.ndarray:
    """Cover an image with evenly spaced, overlapping tiles.

    Args:
        image_size: The width and height of the image.
        tile_size: The side of a tile. A tile is cropped to an image that is narrower.

    Returns:
        (n, 4) integer boxes: the whole image, and then the tiles unless one covers the image.
    """

    def list_intervals(length: int) -> list[tuple[int, int]]:
        last_start = max(length - tile_size, 0)
        count = math.ceil(last_start / int(tile_size * (1 - _MIN_OVERLAP))) + 1
        starts = np.linspace(0, last_start, count).round().astype(int)
        return [(start, min(start + tile_size, length)) for start in starts]

    columns, rows = map(list_intervals, image_size)
    tiles = [(left, top, right, bottom) for top, bottom in rows for left, right in columns]
    return np.array([(0, 0, *image_size), *tiles] if len(tiles) > 1 else tiles)


def merge_detections(
    views: np.ndarray, all_detections: Sequence[Detections], iou_threshold: float
) -> Detections:
    """Merge the detections of an image's views, so that each object has one box.

    This is greedy per-class NMS across views, with two changes. Two boxes are compared only in the
    region that both views contain, so a fragment matches the whole object. A box that is truncated
    by a tile's edge is extended to its best match that continues beyond that edge.

    Args:
        views: A result of `list_views`, with at least two tiles.
        all_detections: The detections of each view, in its own pixels.
        iou_threshold: The IoU threshold of NMS within a view.

    Returns:
        The detections in pixels of the image, best first, with unchanged scores.
    """
    merger = _Merger(views, all_detections, min(iou_threshold, _MAX_MATCH_IOU))
    keep_indices = merger.select_indices()
    return Detections(
        merger.corners[keep_indices],
        merger.scores[keep_indices],
        merger.classes[keep_indices],
        all_detections[0].class_names,
    )


class _Merger:
    def __init__(
        self, views: np.ndarray, all_detections: Sequence[Detections], iou_threshold: float
    ) -> None:
        self._views, self._iou_threshold = views.astype(np.float32), iou_threshold
        scores = np.concatenate([each.scores for each in all_detections])
        order = np.argsort(-scores, kind="stable")  # From here on, a lower index is a higher score.
        self._view_indices = np.repeat(range(len(views)), list(map(len, all_detections)))[order]
        self._regions = self._views[self._view_indices]
        self.scores = scores[order]
        self.classes = np.concatenate([each.classes for each in all_detections])[order]
        self.corners = np.concatenate([each.boxes for each in all_detections])[order]
        self.corners += self._regions[:, _TOP_LEFT]

        tile_size = boxes.compute_sizes(views[1]).max()
        is_near_edge = np.abs(self.corners - self._regions) < _EDGE_MARGIN * tile_size
        self._is_truncated = is_near_edge & (self._regions != views[0])  # by box and side
        # A truncated box that lies inside the overlap is left to the neighboring tile.
        depths = np.abs(self.corners[:, [2, 3, 0, 1]] - self._regions)
        is_in_overlap = depths < (_MIN_OVERLAP - _EDGE_MARGIN) * tile_size
        self._is_pending = ~(self._is_truncated & is_in_overlap).any(axis=1)
        self._indices: dict[tuple[int, int], list[int]] = defaultdict(list)  # by class and view
        for index in np.flatnonzero(self._is_pending).tolist():
            self._indices[self.classes[index], self._view_indices[index]].append(index)

    def select_indices(self) -> list[int]:
        keep_indices = []
        for index in range(len(self.scores)):
            if self._is_pending[index]:
                self._is_pending[index] = False
                keep_indices.append(index)
                while self._extend_box(index, self._suppress_matches(index)):
                    pass  # The longer box may reach further tiles.
        return keep_indices

    def _suppress_matches(self, index: int) -> np.ndarray:
        """Suppress the same object's boxes in other views, and return their sorted indices."""
        box = self.corners[index]
        intersects = ((self._views[:, :2] < box[2:]) & (self._views[:, 2:] > box[:2])).all(axis=1)
        intersects[self._view_indices[index]] = False
        keys = product([int(self.classes[index])], np.flatnonzero(intersects).tolist())
        groups = (self._indices.get(key, ()) for key in keys)
        candidates = np.fromiter(chain.from_iterable(groups), np.intp)
        candidates = np.sort(candidates[self._is_pending[candidates]])
        if not len(candidates):
            return candidates
        first = _clip_boxes(box, self._regions[candidates])
        second = _clip_boxes(self.corners[candidates], self._regions[index])
        intersections = boxes.compute_areas(_clip_boxes(first, second))
        unions = boxes.compute_areas(first) + boxes.compute_areas(second) - intersections
        matches = candidates[intersections > self._iou_threshold * unions]
        self._is_pending[matches] = False
        return matches

    def _extend_box(self, index: int, matches: np.ndarray) -> bool:
        """Move each truncated side to that of the best match beyond it. Return whether any did."""
        if not len(matches):
            return False
        matches = matches[self.scores[matches] >= MIN_SCORE_RATIO * self.scores[index]]
        is_beyond = _OUTWARD * (self.corners[matches] - self._regions[index]) > 0
        sides = np.flatnonzero(self._is_truncated[index] & is_beyond.any(axis=0))
        for side in sides:
            best_index = matches[is_beyond[:, side].argmax()]
            for values in (self.corners, self._regions, self._is_truncated):
                values[index, side] = values[best_index, side]
        return bool(len(sides))


def _clip_boxes(corners: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(corners, regions[..., _TOP_LEFT]), regions[..., _BOTTOM_RIGHT])
