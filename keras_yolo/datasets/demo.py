"""A generated dataset of shapes, so that training can be tried with no data and no network."""

import colorsys
import os
import tempfile
from functools import cache, partial

import numpy as np
from PIL import Image, ImageDraw

from keras_yolo import boxes
from keras_yolo.datasets.annotations import Entry, Layout, Listing, Object, SplitSource
from keras_yolo.datasets.formats import class_folders

NAME = "demo:shapes"
SIZE = 224
CLASS_NAMES = ("circle", "square", "triangle")
_IMAGE_COUNTS = {"train": 320, "val": 64, "test": 64}


def read(whole_images: bool) -> Layout:
    """With `whole_images`, each image shows one shape, for the classifier."""
    splits = {
        name: SplitSource(partial(_generate_listing, name, whole_images)) for name in _IMAGE_COUNTS
    }
    return Layout(splits, format="generated shapes")


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="keras-yolo-demo-")


def _generate_listing(split: str, whole_images: bool) -> Listing:
    random = np.random.default_rng(list(_IMAGE_COUNTS).index(split))
    entries = []
    for index in range(_IMAGE_COUNTS[split]):
        image, objects = _generate_image(random, 1 if whole_images else int(random.integers(1, 4)))
        path = os.path.join(
            _get_temporary_directory().name, f"{split}-{index}-{whole_images:d}.jpg"
        )
        image.save(path, quality=92)
        if whole_images:
            objects = [Object(objects[0].name, class_folders.WHOLE_IMAGE)]
        entries.append(Entry(f"{split}-{index}", path, path, objects, fractions=whole_images))
    return Listing(entries, CLASS_NAMES)


def _generate_image(
    random: np.random.Generator, shape_count: int
) -> tuple[Image.Image, list[Object]]:
    background = random.integers(20, 110, (4, 4, 3), np.uint8)
    image = Image.fromarray(background).resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(image)
    objects: list[Object] = []
    for _ in range(shape_count):
        size = int(random.integers(SIZE // 5, SIZE // 2))
        left, top = random.integers(0, SIZE - size, 2).tolist()
        box = (left, top, left + size, top + size)
        occupied = boxes.as_boxes([other.box for other in objects])
        if boxes.compute_iou(boxes.as_boxes(box), occupied).any():
            continue
        name = CLASS_NAMES[random.integers(len(CLASS_NAMES))]
        fill = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(random.random(), 0.6, 1))
        right, bottom = box[2] - 1, box[3] - 1  # Pillow paints the last row and column too.
        if name == "triangle":
            canvas.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
        else:
            (canvas.ellipse if name == "circle" else canvas.rectangle)(
                (left, top, right, bottom), fill
            )
        objects.append(Object(name, box))
    return image, objects
