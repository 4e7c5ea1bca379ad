"""The interface of a runtime, and the description that every stored detector carries."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from keras_yolo import boxes
from keras_yolo.input_size import InputSize, convert_size
from keras_yolo.records import Detections
from keras_yolo.split_record import SplitRecord

DESCRIPTION_FILE = "keras_yolo.json"
type Outputs = dict[str, np.ndarray]  # of one image: boxes, scores, classes and count
type Thresholds = Mapping[str, float]  # `score_threshold` and `overlap`, each optional


@dataclass(frozen=True)
class Description:
    """The metadata of a detector. An export stores it as `DESCRIPTION_FILE`."""

    class_names: list[str]
    size: InputSize
    score_threshold: float
    overlap: float
    max_detections: int
    nms: bool = True
    quantization: str = "none"
    tile: int | None = None  # the side of the tiles that it was trained on
    split_record: SplitRecord | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str | bytes) -> Description:
        """Read the JSON `text`. Fields of later versions are ignored."""
        known = cls.__dataclass_fields__
        values = {name: value for name, value in json.loads(text).items() if name in known}
        values["split_record"] = SplitRecord.from_dict(values.get("split_record"))
        values["size"] = convert_size(values["size"])
        return cls(**values)

    def with_thresholds(self, thresholds: Mapping[str, Any]) -> Description:
        """Return a copy in which `thresholds` replace `score_threshold` or `overlap`."""
        return replace(self, **thresholds)

    def to_json(self) -> str:
        """Return the JSON text. Its `size` is N for a square, or else [height, width]."""
        size = self.size.height if self.size.is_square else self.size
        return json.dumps(asdict(self) | {"size": size})


def describe_model(model: Any, **file_fields: Any) -> Description:
    """Return the description of the `DetectionModel` `model`, with `file_fields` such as `nms`."""
    values = model.thresholds | {"tile": model.tile} | file_fields
    return Description(model.class_names, model.size, split_record=model.split_record, **values)


class Runtime(Protocol):
    description: Description
    batch_size: int  # the preferred number of images per call

    def __call__(self, pixels: Sequence[np.ndarray], concurrent: bool = False) -> list[Outputs]:
        """Run on uint8 images of the input size. `concurrent`: whether other threads call too."""

    def with_score_threshold(self, score_threshold: float) -> Runtime:
        """Return a runtime of the same model that applies `score_threshold`."""


def build_detections(
    outputs: Outputs, image_size: tuple[int, int], class_names: Sequence[str]
) -> Detections:
    """Convert a runtime's outputs for one image to `Detections` in pixels.

    Args:
        outputs: The `boxes` as fractions, `scores`, `classes` and `count`.
        image_size: The width and height of the image, as in `Sample.size`.
        class_names: The model's class names.
    """
    count = int(outputs["count"])
    in_pixels = outputs["boxes"][:count] * boxes.compute_pixel_scale(image_size)
    classes = outputs["classes"][:count].astype(np.int32)
    return Detections(in_pixels, outputs["scores"][:count], classes, class_names)


def compute_checksum(content: bytes | memoryview) -> bytes:
    """Return the CRC-32 of an export's `content`, as 8 hexadecimal digits."""
    return b"%08x" % zlib.crc32(content)


def split_by_image(outputs: Mapping[str, np.ndarray], count: int) -> list[Outputs]:
    """Return the first `count` rows of the batched `outputs`, as one dict per image."""
    return [{name: values[row] for name, values in outputs.items()} for row in range(count)]
