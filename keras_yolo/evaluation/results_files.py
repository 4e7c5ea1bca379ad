"""Detections on disk, as VOC's `comp4` files and as COCO's JSON."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from keras_yolo import boxes, files, scan
from keras_yolo.datasets import tree
from keras_yolo.datasets.formats import coco
from keras_yolo.errors import UserError, format_cause
from keras_yolo.evaluation.manifest import Manifest, read_manifest
from keras_yolo.records import Detections, Split, clean_name

COCO_FILE = "detections.json"
_REPORT_FILES = (COCO_FILE, "boosted.json", "merged.json")
_COMP4 = re.compile(r"comp\d.*?_det_([^_]+)_(.+)\.txt", re.IGNORECASE)
# File systems allow 255 bytes, which must also hold the prefix and a temporary file's affixes.
_MAX_CLASS_NAME_BYTES, _MAX_SPLIT_NAME_BYTES = 120, 40
_ONE_BASED = np.array([1, 1, 0, 0], np.float32)  # VOC counts from 1 and includes both ends.


def write(directory: Path, split: Split, all_detections: Sequence[Detections]) -> None:
    """Write `all_detections` on `split` into `directory`, in both formats."""
    lines: list[list[str]] = [[] for _ in split.class_names]
    for sample, detections in zip(split.samples, all_detections, strict=True):
        for index, score, box in _iterate_rows(detections, detections.boxes + _ONE_BASED):
            lines[index].append(f"{sample.id} {score:.8g} {' '.join(f'{x:.2f}' for x in box)}\n")
    split_name = _truncate(re.sub(r"[\W_]+", "-", split.name), _MAX_SPLIT_NAME_BYTES)
    for name, rows in zip(_encode_class_names(split.class_names), lines, strict=True):
        files.write_text(directory / f"comp4_det_{split_name}_{name}.txt", "".join(rows))
    write_coco(directory / COCO_FILE, split, all_detections)


def _encode_class_names(class_names: Sequence[str]) -> list[str]:
    """Return a part of a file name for each class, distinct even where case is ignored."""
    counts = Counter(map(str.casefold, class_names))
    encoded_names = []
    for name in class_names:
        encoded = re.sub(r"[^\w -]", lambda match: quote(match[0], safe=""), name)
        if len(encoded.encode()) > _MAX_CLASS_NAME_BYTES or counts[name.casefold()] > 1:
            encoded = f"{_truncate(encoded, _MAX_CLASS_NAME_BYTES)}~{_hash_name(name)}"
        encoded_names.append(encoded)
    return encoded_names


def _hash_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def _truncate(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def write_coco(path: Path, split: Split, all_detections: Sequence[Detections]) -> None:
    """Write `all_detections`, an item for each image of `split`, as COCO results to `path`."""
    category_ids = _get_category_ids(split)
    records = [
        {
            "image_id": sample.id,
            "category_id": category_ids[name],
            "category_name": name,
            "bbox": box,
            "score": score,
        }
        for sample, detections in zip(split.samples, all_detections, strict=True)
        for index, score, box in _iterate_rows(detections, boxes.convert_to_xywh(detections.boxes))
        if (name := split.class_names[index]) in category_ids
    ]
    files.write_text(path, json.dumps(records))


def _iterate_rows(
    detections: Detections, written_boxes: np.ndarray
) -> Iterator[tuple[int, float, list[float]]]:
    return zip(
        detections.classes.tolist(), detections.scores.tolist(), written_boxes.tolist(), strict=True
    )


def require_exists(path: Path) -> None:
    """Raise a `UserError` unless the results `path` exists."""
    if not path.exists():
        raise UserError(
            f"{path}: not found. Pass a directory of comp4 files or a COCO results .json."
        )


def find_manifest(path: Path) -> Manifest | None:
    """Return the image list of the report that `path` is, or is a results file of."""
    if path.is_dir():
        return read_manifest(path)
    return read_manifest(path.parent) if path.name in _REPORT_FILES else None


def find_split_name(path: Path) -> str | None:
    """Return the split in the names of the comp4 files in `path`, or in the same report."""
    directory = path.parent if path.name in _REPORT_FILES else path
    file_names = (file.name for file in directory.glob("**/*" if path.is_dir() else "*"))
    names = {match[1] for match in map(_COMP4.fullmatch, file_names) if match}
    return names.pop() if len(names) == 1 else None


def read(path: Path, split: Split) -> list[Detections]:
    """Read the results at `path`, as an item for each image of `split`.

    The class names are those of the results.
    """
    ids, names, values = _read_comp4(path, split) if path.is_dir() else _read_coco(path, split)
    if not np.isfinite(values).all():
        raise UserError(f"{path}: a score or a coordinate is not a finite number. Correct it.")
    images = _map_image_indices(ids, split, path)
    class_names = list(dict.fromkeys(names))
    indices = {name: index for index, name in enumerate(class_names)}
    classes = np.array([indices[name] for name in names], np.int32)
    order = np.lexsort((-values[:, 0], images))
    parts = np.split(order, np.searchsorted(images[order], np.arange(1, len(split))))
    return [
        Detections(values[rows, 1:], values[rows, 0], classes[rows], class_names) for rows in parts
    ]


def _list_comp4_files(directory: Path) -> list[tuple[str, re.Match[str]]]:
    paths = scan.filter_by_suffix(scan.walk(str(directory)), ".txt")
    return [(path, match) for path in paths if (match := _COMP4.fullmatch(Path(path).name))]


def _read_comp4(directory: Path, split: Split) -> tuple[list[str], list[str], np.ndarray]:
    """Each detection's image id, class name, and (score, left, top, right, bottom)."""
    ids = []
    names: list[str] = []
    values: list[float] = []
    seen: dict[str, str] = {}
    names_by_hash = {_hash_name(name): name for name in split.class_names}
    for path, match in _list_comp4_files(directory):
        name = names_by_hash.get(match[2].rpartition("~")[2]) or clean_name(unquote(match[2]))
        if seen.setdefault(name, path) != path:
            raise UserError(
                f"{path} and {seen[name]} are for the same class. Keep one in {directory}."
            )
        for line_number, line in enumerate(files.read_text(path, coco.MAX_JSON_MB).splitlines(), 1):
            try:
                if fields := line.rsplit(maxsplit=5):
                    id, score, left, top, right, bottom = fields
                    values += (float(score), float(left), float(top), float(right), float(bottom))
                    ids.append(id)
            except ValueError as error:
                raise UserError(
                    f"{path}, line {line_number}: {line[:60]!r} is not "
                    "`image_id score xmin ymin xmax ymax`. Correct it."
                ) from error
        names += [name] * (len(ids) - len(names))
    if not seen:
        raise UserError(f"{directory}: holds no file named like comp4_det_test_<class>.txt.")
    return ids, names, np.reshape(values, (-1, 5)) - [0, *_ONE_BASED]


def _read_coco(path: Path, split: Split) -> tuple[list[str], list[str], np.ndarray]:
    by_id = {coco.normalize_id(id): name for name, id in _get_category_ids(split).items()}
    records = coco.load_json(path)
    try:
        ids = [coco.normalize_id(record["image_id"]) for record in records]
        values = np.array([[r["score"], *r["bbox"]] for r in records], float).reshape(len(ids), 5)
        keys = [(r.get("category_name"), coco.normalize_id(r["category_id"])) for r in records]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path}: not COCO results, which are a list of objects with image_id, category_id, "
            f"bbox and score ({format_cause(error)})."
        ) from error
    if unknown := {id for name, id in keys if not name} - by_id.keys():
        raise UserError(
            f"{path}: category {min(unknown)} is not in the dataset, whose ids are "
            f"{', '.join(list(by_id)[:5])}... Use those ids."
        )
    values[:, 3:] += values[:, 1:3]
    return ids, [clean_name(name) if name else by_id[id] for name, id in keys], values


def _get_category_ids(split: Split) -> dict[str, int | str]:
    return split.category_ids or {name: n for n, name in enumerate(split.class_names, 1)}


def _map_image_indices(ids: list[str], split: Split, path: Path) -> np.ndarray:
    indices = {str(sample.id): index for index, sample in enumerate(split.samples)}
    if len(indices) < len(split):
        raise UserError(f"{path}: images of {split.name} share an id, so results cannot name them.")
    # Results may name an image by its file, or write VOC's "000005" as 5.
    aliases = {tree.get_stem(str(s.source)): n for n, s in enumerate(split.samples)}
    aliases |= {id.lstrip("0") or "0": index for id, index in indices.items()} | indices
    distinct = {id: aliases.get(id, aliases.get(tree.get_stem(id.strip()))) for id in set(ids)}
    if unknown := [id for id, index in distinct.items() if index is None]:
        raise UserError(
            f"{path}: {len(unknown)} of its images, such as {min(unknown)!r}, are not in the "
            f"split {split.name!r}. Choose the `data` and `split` that the results are for."
        )
    return np.array([distinct[id] for id in ids], int)
