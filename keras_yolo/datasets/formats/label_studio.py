"""Label Studio's JSON and JSON-MIN exports. Geometry is in percent of the image."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from keras_yolo import scan
from keras_yolo.datasets import shapes, tree
from keras_yolo.datasets.annotations import Layout, Object
from keras_yolo.datasets.formats import documents
from keras_yolo.datasets.formats.documents import Document, Record
from keras_yolo.datasets.formats.parsing import (
    parse_class_name,
    parse_json,
    parse_size,
    translate_errors,
)
from keras_yolo.datasets.formats.reader import Content, contains_all
from keras_yolo.datasets.problems import Problems
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError

_FORMAT = "Label Studio JSON"
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")

type Region = dict[str, Any]  # a result's `value`, with the image's original size


def probe(content: Content) -> bool:
    """Return whether `content` looks like a Label Studio label file."""
    return contains_all(content, b'"data"', b'"result"') or contains_all(
        content, b'"original_width"', b'labels"'
    )


def read(files: Tree, labels: Sequence[str]) -> Layout:
    """Return the layout of the dataset `files`, whose label files are `labels`."""
    names_by_upload = defaultdict(set)
    for name in map(tree.get_file_name, files.images):
        # The server stores an upload under a name without spaces and punctuation.
        names_by_upload[re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))].add(name)
    return documents.build_layout(files, labels, partial(_parse, files, names_by_upload))


def _parse(files: Tree, names_by_upload: dict[str, set[str]], path: str) -> Document:
    tasks, problems = parse_json(path), files.problems
    records = []
    with translate_errors(path, _FORMAT):
        for task in [tasks] if isinstance(tasks, dict) else tasks:  # Cloud storage has one a file.
            if isinstance(task.get("task"), dict):
                task = task["task"] | {"annotations": [task]}
            references = _find_image_references(task.get("data", task))
            if len(references) != 1:
                cause = f"task {task.get('id')} has {len(references)} images, not one."
                problems.skip(UserError(f"{path}: {cause}"))
                continue
            # The server's data directory has `export/` and `media/upload/<project>/`.
            stored = unquote(references[0]).replace("/data/upload/", "media/upload/", 1)
            is_stored = stored.startswith("media/") and os.path.isfile(f"{files.root}/{stored}")
            reference = stored if is_stored else _convert_url(references[0], names_by_upload)
            record = Record(reference, fractions=True)
            parse = partial(
                _parse_task, task, record, f"{path}, image {record.reference}", problems
            )
            records.append(record.parse_objects(path, _FORMAT, parse))
    return Document(records)


def _find_image_references(data: dict[str, Any]) -> list[str]:
    """The labelling configuration names the key, which is `image` in the templates."""
    if isinstance(data.get("image"), str):
        return [data["image"]]
    texts = [value for value in data.values() if isinstance(value, str)]
    return [text for text in texts if scan.filter_images([text, text.partition("?")[0]])]


def _convert_url(url: str, names_by_upload: dict[str, set[str]]) -> str:
    """Return the file path in a task's URL. Nothing is downloaded."""
    if "?d=" in url:  # local files, relative to the server's document root
        return "/" + unquote(url.partition("?d=")[2]).lstrip("/")
    if not re.search(r"(^|/)(data/)?upload/\d+/|^/data/upload/", url):
        return unquote(urlsplit(url).path) if "://" in url else url
    name = tree.normalize(unquote(os.path.basename(url)))
    # Users often have only the original file, without the random prefix of the upload.
    originals = names_by_upload.get(_UPLOAD_PREFIX.sub("", name), set())
    return min(originals) if name not in names_by_upload and len(originals) == 1 else name


def _parse_task(
    task: dict[str, Any], record: Record, origin: str, problems: Problems
) -> Iterator[Object]:
    for region in _select_regions(task, origin, problems):
        size = parse_size(region.get("original_width"), region.get("original_height"))
        record.size = record.size or size
        names = next((v for key, v in region.items() if key.endswith("labels") and v), None)
        names = names or region.get("choices") or [None]
        if (box := _enclose_region(region, size)) is None:
            if "x" in region or "points" in region or "vertices" in region:
                shapes.report_ignored_shape(problems, origin, "point or line", str(names[0]))
            continue
        if len(names) > 1:
            problems.add("several classes", f"{origin}: a region has {names}; the first is used.")
        yield Object(parse_class_name(names[0]), box)


def _select_regions(task: dict[str, Any], origin: str, problems: Problems) -> list[Region]:
    if "data" in task:
        annotations = task.get("annotations") or task.get("completions") or []
        annotations = [item for item in annotations if not item.get("was_cancelled")]
    else:  # JSON-MIN has the regions of one annotation under the name of each control.
        lists = [value for value in task.values() if isinstance(value, list)]
        if lists or task.get("annotation_id"):
            return [region for value in lists for region in value if isinstance(region, dict)]
        annotations = []
    if not annotations:
        raise UserError(f"{origin}: the task has no submitted annotation. Label it to use it.")
    if len(annotations) > 1:
        cause = "the ground truth is used, or else the newest."
        problems.add("several annotations", f"{origin}: has {len(annotations)}; {cause}")
    annotation = max(
        reversed(annotations),
        key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at") or "")),
    )
    # Results share an id where geometry and classes come from separate controls.
    regions: dict[object, Region] = defaultdict(dict)
    for index, result in enumerate(annotation["result"]):
        size = {key: value for key, value in result.items() if key.startswith("original_")}
        regions[result.get("id") or index] |= size | (result.get("value") or {})
    return list(regions.values())


def _enclose_region(region: Region, size: tuple[float, float] | None) -> shapes.Box | None:
    """Return the region's box as fractions of the image, or None if it has no area."""
    degrees = float(region.get("rotation") or 0)
    if size is None and (degrees or "rle" in region):
        raise KeyError("original_width")
    width, height = size or (100, 100)

    def get_pixels(x_key: str, y_key: str) -> tuple[float, float]:
        return float(region[x_key]) * width / 100, float(region[y_key]) * height / 100

    if "rle" in region:
        box = shapes.enclose_runs(_decode_brush(region["rle"]), int(width))
    elif "radiusX" in region:  # `x` and `y` are the center.
        box = shapes.enclose_ellipse(
            *get_pixels("x", "y"), *get_pixels("radiusX", "radiusY"), degrees
        )
    elif "height" in region:  # A rectangle rotates about its first corner.
        (x, y), (box_width, box_height) = get_pixels("x", "y"), get_pixels("width", "height")
        box = shapes.enclose_rotated_box((x, y, x + box_width, y + box_height), degrees, (x, y))
    elif "points" in region:
        box = shapes.enclose_points(
            (x * width / 100, y * height / 100) for x, y in region["points"]
        )
    else:
        return None
    return box[0] / width, box[1] / height, box[2] / width, box[3] / height


def _decode_brush(data: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the (first, last) offsets of the opaque pixel runs in a bit-packed RGBA buffer."""
    bits, offset = "".join(f"{byte:08b}" for byte in bytes(data)), 0

    def read_bits(count: int) -> int:
        nonlocal offset
        offset += count
        return int(bits[offset - count : offset], 2)

    value_count, value_bits = read_bits(32), read_bits(5) + 1
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    value_index = 0
    while value_index < value_count:
        is_repeated = read_bits(1)
        length = read_bits(length_bits[read_bits(2)]) + 1
        for run_length in [length] if is_repeated else [1] * length:
            # Every fourth value is an alpha value.
            first, last = value_index // 4, (value_index + run_length) // 4 - 1
            value_index += run_length
            if read_bits(value_bits) and first <= last:
                yield first, last
