"""Writing label files as YOLO txt, VOC XML or COCO JSON. No existing file is overwritten."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from keras_yolo import boxes


class LabelWriter:
    """Writes the labels of a dataset whose only split is `train`.

    Args:
        root: The dataset's directory.
        class_names: The name of each class index.
    """

    image_directory = "images"  # under `root`

    def __init__(self, root: Path, class_names: Sequence[str]) -> None:
        self._root, self._class_names = root, list(class_names)

    def add_image(
        self, file_name: str, size: tuple[int, int], corners: np.ndarray, classes: np.ndarray
    ) -> None:
        """Write the labels of one image.

        Args:
            file_name: Its name in `image_directory`. The stem must be unique.
            size: Its width and height.
            corners: (n, 4) boxes in pixels, inside the image.
            classes: (n,) class indices.
        """
        raise NotImplementedError

    def write_index(self) -> None:
        """Write the files that describe the whole dataset, after the last image."""
        raise NotImplementedError

    def _create_file(self, relative_path: str, text: str) -> None:
        path = self._root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="") as file:
            file.write(text)


class YoloWriter(LabelWriter):
    def add_image(
        self, file_name: str, size: tuple[int, int], corners: np.ndarray, classes: np.ndarray
    ) -> None:
        fractions = corners.astype(np.float64) / boxes.compute_pixel_scale(size)
        rows = np.hstack([fractions[:, :2] + fractions[:, 2:], fractions[:, 2:] - fractions[:, :2]])
        rows[:, :2] /= 2
        lines = (
            f"{index} {' '.join(f'{value:.6f}' for value in row)}\n"
            for index, row in zip(classes, rows, strict=True)
        )
        self._create_file(f"labels/{Path(file_name).stem}.txt", "".join(lines))

    def write_index(self) -> None:
        # LabelImg reads the class names from the directory of the label files.
        self._create_file("labels/classes.txt", "".join(f"{name}\n" for name in self._class_names))
        config = {"train": self.image_directory, "names": dict(enumerate(self._class_names))}
        self._create_file("data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


class VocWriter(LabelWriter):
    image_directory = "JPEGImages"

    def __init__(self, root: Path, class_names: Sequence[str]) -> None:
        super().__init__(root, class_names)
        self._stems: list[str] = []

    def add_image(
        self, file_name: str, size: tuple[int, int], corners: np.ndarray, classes: np.ndarray
    ) -> None:
        # VOC has integer coordinates that start at 1 and include both ends.
        minima = np.minimum(np.rint(corners[:, :2]) + 1, size)
        maxima = np.maximum(np.rint(corners[:, 2:]), minima)
        root = ElementTree.Element("annotation")
        _add_children(root, folder=self.image_directory, filename=file_name)
        _add_children(ElementTree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
        for index, box in zip(classes, np.hstack([minima, maxima]).astype(int), strict=True):
            element, name = ElementTree.SubElement(root, "object"), self._class_names[index]
            _add_children(element, name=name, pose="Unspecified", truncated=0, difficult=0)
            coordinates = dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
            _add_children(ElementTree.SubElement(element, "bndbox"), **coordinates)
        ElementTree.indent(root)
        stem = Path(file_name).stem
        self._create_file(f"Annotations/{stem}.xml", ElementTree.tostring(root, "unicode") + "\n")
        self._stems.append(stem)

    def write_index(self) -> None:
        self._create_file("ImageSets/Main/train.txt", "".join(f"{stem}\n" for stem in self._stems))


class CocoWriter(LabelWriter):
    image_directory = "images/train"

    def __init__(self, root: Path, class_names: Sequence[str]) -> None:
        super().__init__(root, class_names)
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def add_image(
        self, file_name: str, size: tuple[int, int], corners: np.ndarray, classes: np.ndarray
    ) -> None:
        image_id, (width, height) = len(self._images) + 1, size
        self._images.append(
            {"id": image_id, "file_name": file_name, "width": width, "height": height}
        )
        rectangles = boxes.convert_to_xywh(corners).round(2).tolist()
        for index, box in zip(classes.tolist(), rectangles, strict=True):
            self._annotations.append(
                {
                    "id": len(self._annotations) + 1,  # pycocotools takes the id 0 as no match.
                    "image_id": image_id,
                    "category_id": index + 1,
                    "bbox": box,
                    "area": round(box[2] * box[3], 2),
                    "iscrowd": 0,
                    "segmentation": [],
                }
            )

    def write_index(self) -> None:
        document = {
            "info": {"description": "Model-labelled by keras_yolo"},
            "licenses": [],
            "categories": [
                {"id": id, "name": name, "supercategory": ""}
                for id, name in enumerate(self._class_names, 1)
            ],
            "images": self._images,
            "annotations": self._annotations,
        }
        self._create_file("annotations/instances_train.json", json.dumps(document))


WRITERS: dict[str, type[LabelWriter]] = {"yolo": YoloWriter, "voc": VocWriter, "coco": CocoWriter}


def _add_children(parent: ElementTree.Element, **values: object) -> None:
    for tag, value in values.items():
        ElementTree.SubElement(parent, tag).text = str(value)
