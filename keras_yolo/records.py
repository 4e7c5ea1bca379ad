"""The records that the modules exchange: labelled images and detections."""

import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from typing import Any, overload

import numpy as np
from PIL import Image

from keras_yolo import boxes, drawing, images
from keras_yolo.class_names import map_class_indices, merge_class_names


def clean_name(name: object) -> str:
    """Normalize the accents and white space of a class `name`, and remove control characters."""
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(name))  # terminal escape sequences
    return " ".join(unicodedata.normalize("NFC", printable).split())


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image of a dataset, in whatever format it came."""

    id: str | int
    source: images.Source
    size: tuple[int, int]  # width and height of the upright image
    boxes: np.ndarray  # (n, 4) pixels as labelled, so they may extend beyond the image
    labels: np.ndarray  # (n,) indices into the split's class names
    difficult: np.ndarray  # (n,)
    crowd: np.ndarray  # (n,)
    labelled: bool = True  # False where labels are withheld; a background image is labelled
    areas: np.ndarray | None = None  # (n,) COCO's own areas, which decide its size ranges
    digest: int | None = None  # of the image's bytes
    # Indices of the classes that only other datasets of a joined split declare. The image may
    # show them without a label.
    unlabelled_classes: tuple[int, ...] = ()

    @property
    def ignored(self) -> np.ndarray:
        return self.difficult | self.crowd

    def load_image(self) -> np.ndarray:
        """Decode the upright RGB image that `boxes` refer to, as (height, width, 3) uint8."""
        return np.asarray(images.load(self.source)[0])

    def build_targets(self) -> np.ndarray:
        """Return the training targets, as (k, 5) rows of box fractions and class index."""
        fractions = (self.boxes / boxes.compute_pixel_scale(self.size)).clip(0, 1)
        rows = np.column_stack([fractions, self.labels]).astype(np.float32)
        return rows[~self.ignored & (boxes.compute_areas(fractions) > 0)]


@dataclass(frozen=True)
class Split:
    """Images that belong together, such as a dataset's training images."""

    name: str
    samples: Sequence[Sample]
    class_names: Sequence[str]
    category_ids: dict[str, int | str] = field(default_factory=dict)  # COCO's, by class name

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def labelled(self) -> bool:
        return any(sample.labelled for sample in self.samples)

    def count_objects(self) -> np.ndarray:
        """Count the objects of each class, without difficult ones and crowds."""
        labels = [sample.labels[~sample.ignored] for sample in self.samples]
        return np.bincount(np.concatenate([np.empty(0, int), *labels]), None, len(self.class_names))

    def subsample(self, max_count: int) -> Split:
        """Return at most `max_count` of the images, evenly spaced."""
        indices = np.linspace(0, len(self) - 1, min(max_count, len(self))).astype(int)
        return replace(self, samples=[self.samples[index] for index in indices])

    def count_cell_collisions(self, grid_size: int) -> int:
        """Count the objects whose center shares a cell with an earlier one's, at `grid_size`."""
        collision_count = 0
        for targets in map(Sample.build_targets, self.samples):
            cells = ((targets[:, :2] + targets[:, 2:4]) / 2 * grid_size).astype(int)
            collision_count += len(cells) - len(set(map(tuple, cells.tolist())))
        return collision_count

    def with_classes(self, first: Sequence[str]) -> Split:
        """Return the split with the classes `first` at the lowest indices, then its others."""
        names = merge_class_names(first, self.class_names)
        indices = map_class_indices(self.class_names, names)

        @cache
        def map_unlabelled(classes: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(indices[list(classes)].tolist())

        samples = self.samples
        if (indices != np.arange(len(indices))).any():
            samples = [
                replace(
                    sample,
                    labels=indices[sample.labels],
                    unlabelled_classes=map_unlabelled(sample.unlabelled_classes),
                )
                for sample in samples
            ]
        renamed = dict(zip(self.class_names, (names[index] for index in indices), strict=True))
        category_ids = {renamed.get(name, name): id for name, id in self.category_ids.items()}
        return replace(self, samples=samples, class_names=names, category_ids=category_ids)


def join(splits: Sequence[Split], separate_datasets: bool = False) -> Split:
    """Concatenate `splits`, matching their classes by name.

    With `separate_datasets`, a class that a split does not declare is unlabelled in its images.
    """
    names: list[str] = reduce(merge_class_names, (split.class_names for split in splits), [])
    samples: list[Sample] = []
    category_ids: dict[str, int | str] = {}
    for split in splits:
        mapped = split.with_classes(names)
        category_ids |= mapped.category_ids
        declared = set(map_class_indices(split.class_names, names).tolist())
        undeclared = tuple(index for index in range(len(names)) if index not in declared)
        if separate_datasets and undeclared:
            samples += [replace(sample, unlabelled_classes=undeclared) for sample in mapped.samples]
        else:
            samples += mapped.samples
    name = "+".join(dict.fromkeys(split.name for split in splits))
    return Split(name, samples, names, category_ids)


@dataclass(frozen=True, eq=False)
class Detections:
    """The detections of one image, by descending score. A notebook displays them on the image."""

    boxes: np.ndarray  # (n, 4) left, top, right, bottom, in pixels of the upright image
    scores: np.ndarray  # (n,)
    classes: np.ndarray  # (n,) indices into `class_names`
    class_names: Sequence[str] = field(repr=False)
    image: images.Source | Image.Image | np.ndarray | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """`{"class": name, "score": s, "box": [left, top, right, bottom]}` for each object."""
        for name, score, box in zip(self.names, self.scores, self.boxes.tolist(), strict=True):
            yield {
                "class": name,
                "score": round(float(score), 4),
                "box": [round(x, 2) for x in box],
            }

    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> Detections: ...
    def __getitem__(self, key: Any) -> Detections | dict[str, Any]:
        """Select `Detections` by a boolean mask, indices or a slice, or one dict by its index."""
        if isinstance(key, int | np.integer):
            return next(iter(self.select(np.array([key]))))
        return self.select(np.arange(len(self))[key])

    @property
    def names(self) -> list[str]:
        return [self.class_names[index] for index in self.classes]

    def select(self, keep: np.ndarray) -> Detections:
        """Return the detections that `keep` selects, as a boolean mask or as indices."""
        return replace(
            self, boxes=self.boxes[keep], scores=self.scores[keep], classes=self.classes[keep]
        )

    def with_classes(self, names: Sequence[str]) -> Detections:
        """Return the detections of the classes in `names`, with indices into that list."""
        indices = map_class_indices(self.class_names, names)[self.classes]
        return replace(self, classes=indices, class_names=names).select(indices >= 0)

    def draw(self, longest_side: int | None = None) -> Image.Image:
        """Return the image with its boxes, scaled down to `longest_side` if that is given."""
        if self.image is None:
            raise ValueError("These detections came without their image.")
        captions = [f"{detection['class']} {detection['score']:.2f}" for detection in self]
        return drawing.draw_boxes(self.image, self.boxes, self.classes, captions, longest_side)

    def _repr_jpeg_(self) -> bytes | None:
        if self.image is None:
            return None
        buffer = io.BytesIO()
        self.draw(longest_side=1024).save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
