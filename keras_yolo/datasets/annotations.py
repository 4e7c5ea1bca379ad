"""What a reader finds in label files, and the checks that turn it into samples."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import batched, chain

import numpy as np

from keras_yolo import boxes as geometry
from keras_yolo import images, parallel
from keras_yolo.console import track_progress
from keras_yolo.datasets.problems import MISSING_IMAGE, SKIPPED, Problems
from keras_yolo.errors import UserError
from keras_yolo.records import Sample, Split

MAX_OBJECTS = 10_000
MAX_CLASSES = 10_000
_MAX_COORDINATE_SUM = 1e30  # leaves float32 the range to scale a fraction to pixels


@dataclass(slots=True)
class Object:
    name: str
    box: tuple[float, float, float, float]  # left, top, right, bottom
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


@dataclass(slots=True)
class Entry:
    """One image as its labels describe it, before the image has been decoded."""

    id: str | int
    image: images.Source | None  # None if it was not found
    origin: str  # the location of its labels, for messages
    objects: list[Object] | None = None  # None if it has no labels; empty for a background image
    declared_size: tuple[float, float] | None = None
    fractions: bool = False  # whether boxes are fractions of the image rather than pixels
    label_path: str | None = None  # the file that describes only this image

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.image, self.label_path) if isinstance(path, str)]


@dataclass
class Listing:
    """One split as a reader sees it."""

    entries: Iterable[Entry]
    class_names: Sequence[str] = ()  # empty if only the objects name the classes
    category_ids: dict[str, int | str] = field(default_factory=dict)
    documents: Sequence[str] = ()  # the label files that describe several images


@dataclass
class SplitSource:
    """A split that is read on first use."""

    read: Callable[[], Listing]
    paths: Collection[str] | None = ()  # the files that it will use or report; None if not known


@dataclass
class Layout:
    """A dataset whose format has been detected."""

    splits: dict[str, SplitSource]
    unused_cause: str = "in no split."  # for the files that no split claims
    format: str = ""
    labels_expected: str = ""  # where label files belong, for the message when there are none
    root: str | None = None
    images: Sequence[str] = ()  # every image under the root
    labels: Sequence[str] = ()  # every label file under the root, of any format
    # The label file of an image that the chosen format does not read, if it has one.
    find_unread_label: Callable[[str], str | None] = lambda image: None
    # What runs of formats 1 and 2 took their hold-out from, if they did not read these splits.
    legacy_split: str | None = None


def verify(
    name: str, listing: Listing, layout: Layout, problems: Problems, need_images: bool
) -> tuple[Split, list[str]]:
    """Check every entry against its image.

    Args:
        name: The split name.
        listing: The split's entries and class names.
        layout: The dataset that it belongs to.
        problems: Receives what is repaired or skipped.
        need_images: Whether an entry without its image is skipped.

    Returns:
        The split, and the files that it uses.
    """
    indices = {name: index for index, name in enumerate(dict.fromkeys(listing.class_names))}
    samples, unlabelled, used = [], [], list(listing.documents)
    for entry, inspection in track_progress(
        _inspect(listing.entries, need_images), f"checking {name}"
    ):
        try:
            if isinstance(inspection, UserError):
                raise inspection
            if entry.objects is None and (label := layout.find_unread_label(str(entry.image))):
                raise UserError(f"{entry.image}: its label file {label} is not {layout.format}.")
            samples.append(_create_sample(entry, inspection, indices, problems))
        except UserError as error:
            problems.add(SKIPPED if entry.image else MISSING_IMAGE, str(error), *entry.paths)
            continue
        used += entry.paths
        if entry.objects is None:
            unlabelled.append(str(entry.image))
    if len(indices) > MAX_CLASSES:
        raise UserError(f"{name}: more than the limit of {MAX_CLASSES} classes. Merge some.")
    if len(unlabelled) == len(samples):
        samples = [replace(sample, labelled=False) for sample in samples]
    else:
        cause = "used as background. Label it if it shows objects."
        problems.add_files("no label file", unlabelled, cause)
    split = Split(name, samples, list(indices), listing.category_ids)
    return split if listing.class_names else split.with_classes(sorted(indices)), used


def _inspect(
    entries: Iterable[Entry], need_images: bool
) -> Iterator[tuple[Entry, images.Inspection | UserError]]:
    def inspect(entry: Entry) -> images.Inspection | UserError:
        width, height = entry.declared_size or (0, 0)
        if entry.image is None and not need_images and (width and height or not entry.fractions):
            return images.Inspection((int(width), int(height)), 1, hash(entry.origin))
        if entry.image is None:
            return UserError(f"{entry.origin}: its image was not found. Add it, or drop the label.")
        try:
            return images.inspect_image(entry.image)
        except UserError as error:
            return error

    def inspect_all(group: Iterable[Entry]) -> list[tuple[Entry, images.Inspection | UserError]]:
        return [(entry, inspect(entry)) for entry in group]

    groups = batched(entries, 32, strict=False)
    thread_count = parallel.count_usable_cores(max_count=8)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from chain.from_iterable(
            executor.map(inspect_all, groups, buffersize=thread_count + 1)
        )


def _create_sample(
    entry: Entry, inspection: images.Inspection, indices: dict[str, int], problems: Problems
) -> Sample:
    objects = entry.objects or []
    if len(objects) > MAX_OBJECTS:
        raise UserError(f"{entry.origin}: over the limit of {MAX_OBJECTS} objects. Tile the image.")
    coordinates = [value for item in objects for value in item.box]
    if not sum(map(abs, coordinates)) < _MAX_COORDINATE_SUM:  # NaN fails this too.
        raise UserError(f"{entry.origin}: a coordinate is not a finite number. Correct it.")
    boxes = geometry.as_boxes(coordinates)
    boxes = _convert_to_upright_pixels(boxes, entry, inspection, problems)
    boxes = _check_boxes(boxes, entry.origin, inspection.size, problems)
    areas = [item.area for item in objects]
    return Sample(
        entry.id,
        entry.image or "",
        inspection.size,
        boxes,
        np.array([indices.setdefault(item.name, len(indices)) for item in objects], np.int32),
        np.array([item.difficult for item in objects], bool),
        np.array([item.crowd for item in objects], bool),
        areas=np.array(areas) if areas and None not in areas else None,
        digest=inspection.digest,
    )


def _convert_to_upright_pixels(
    boxes: np.ndarray, entry: Entry, inspection: images.Inspection, problems: Problems
) -> np.ndarray:
    declared, size = entry.declared_size, inspection.size
    if inspection.orientation >= 5 and declared == size[::-1] != size:
        problems.add(
            "labelled sideways",
            f"{entry.origin}: labelled before EXIF rotation; the boxes were rotated too.",
        )
        fractions = boxes if entry.fractions else boxes / geometry.compute_pixel_scale(size[::-1])
        fractions = geometry.apply_orientation(fractions, inspection.orientation)
        return fractions * geometry.compute_pixel_scale(size)
    if inspection.orientation != 1:
        problems.add(
            "EXIF orientation",
            f"{entry.image}: read upright. If its boxes look wrong, label it again upright.",
        )
    if declared is not None and declared != size and not entry.fractions:
        problems.add(
            "wrong size",
            f"{entry.origin}: declares {declared[0]:g}x{declared[1]:g}, but the image's "
            f"{size[0]}x{size[1]} is used. If the image was resized, scale its boxes too.",
        )
    return boxes * geometry.compute_pixel_scale(size) if entry.fractions else boxes


def _check_boxes(
    boxes: np.ndarray, origin: str, size: tuple[int, int], problems: Problems
) -> np.ndarray:
    width, height = size if all(size) else (np.inf, np.inf)
    for box in boxes.tolist():
        left, top, right, bottom = box
        if -1 <= left < right <= width + 1 and -1 <= top < bottom <= height + 1:
            continue
        subject = f"{origin}: the box {[round(edge, 1) for edge in box]}"
        if left > right or top > bottom:
            problems.add("swapped corners", f"{subject} had its corners put in order.")
            boxes = geometry.sort_corners(boxes)
        elif min(right, width) <= max(left, 0) or min(bottom, height) <= max(top, 0):
            problems.add(
                "empty box", f"{subject} covers no pixel and is not trained on. Redraw it."
            )
        else:
            problems.add("overhanging box", f"{subject} leaves the image; training clips it.")
    return boxes
