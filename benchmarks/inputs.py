"""Inputs made from the real data: other formats and sizes of it, and a video."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from keras_yolo import boxes, images, open_dataset
from keras_yolo.records import Sample, Split


def convert_to_yolo(
    source: Path,
    splits: dict[str, str],
    size: tuple[int, int] | None = None,
    max_count: int = 10**9,
) -> Path:
    """The dataset's `splits` ({new name: its name}) as YOLO txt, which the peers read too."""
    root = Path(f"{source.name}-{size[0] if size else 'yolo'}").absolute()
    if not (root / "data.yaml").exists():
        dataset = open_dataset(source)
        for name, own_name in splits.items():
            split = dataset.split(own_name).subsample(max_count)
            (root / name / "images").mkdir(parents=True, exist_ok=True)
            for sample in split.samples:
                image_path = root / name / "images" / f"{sample.id}.jpg"
                if size:
                    images.load(sample.source)[0].resize(size).save(image_path, quality=90)
                else:
                    image_path.write_bytes(images.read_encoded_bytes(sample.source))
                _write_yolo_labels(sample, root / name / "labels")
        _write_yolo_config(root, splits, split.class_names)
    return root / "data.yaml"


def build_sheets(split: Split, directory: Path, column_count: int, row_count: int) -> Split:
    """Center the images of `split`, unscaled, in the cells of gray sheets saved in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    cell_size = np.max([sample.size for sample in split.samples], axis=0)
    sheets = []
    for index, samples in enumerate(batched(split.samples, column_count * row_count, strict=False)):
        sheet = Image.new("RGB", (cell_size * (column_count, row_count)).tolist(), "gray")
        all_boxes = []
        for cell_index, sample in enumerate(samples):
            row, column = divmod(cell_index, column_count)
            origin = tuple(cell_size * (column, row) + (cell_size - sample.size) // 2)
            sheet.paste(Image.fromarray(sample.load_image()), origin)
            all_boxes.append(sample.boxes + np.array(origin * 2, np.float32))
        path = directory / f"{index}.jpg"
        sheet.save(path, quality=95, subsampling=0)
        columns = {
            name: np.concatenate([getattr(sample, name) for sample in samples])
            for name in ("labels", "difficult", "crowd")
        }
        sheets.append(Sample(index, path, sheet.size, np.concatenate(all_boxes), **columns))
    return replace(split, samples=sheets)


def convert_to_sheets(source: Path, column_count: int, row_count: int) -> Path:
    """The dataset's `train`, `val` and `test` as sheets, with YOLO txt labels."""
    root, names = Path(f"{source.name}-{column_count}x{row_count}"), ("train", "val", "test")
    dataset = open_dataset(source)
    for name in names:
        split = build_sheets(dataset.split(name), root / name / "images", column_count, row_count)
        for sample in split.samples:
            _write_yolo_labels(sample, root / name / "labels")
    _write_yolo_config(root, names, split.class_names)
    return root


def _write_yolo_labels(sample: Sample, directory: Path) -> None:
    targets = sample.build_targets()
    centers = (targets[:, :2] + targets[:, 2:4]) / 2
    rows = np.column_stack([targets[:, 4], centers, boxes.compute_sizes(targets[:, :4])])
    directory.mkdir(exist_ok=True)
    np.savetxt(directory / f"{sample.id}.txt", rows, "%g")


def _write_yolo_config(root: Path, split_names: Iterable[str], class_names: Sequence[str]) -> None:
    config = {name: f"{name}/images" for name in split_names} | {"names": class_names}
    (root / "data.yaml").write_text(json.dumps(config))


def write_repeated_voc(voc: Path, count: int) -> Path:
    """A flat VOC directory of `count` images, as links to the real ones."""
    root = Path(f"repeated-{count}")
    if not root.exists():
        root.mkdir()
        names = sorted(path.stem for path in (voc / "JPEGImages").iterdir())
        for index in range(count):
            name = names[index % len(names)]
            os.symlink(voc / f"JPEGImages/{name}.jpg", root / f"{index}.jpg")
            os.symlink(voc / f"Annotations/{name}.xml", root / f"{index}.xml")
    return root


def write_video(image_paths: list[Path]) -> Path:
    """720p, panning over each image for one second."""
    path = Path("720p.mp4")
    if not path.exists():
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 30, (1280, 720))
        for image_path in image_paths:
            wide = cv2.resize(cv2.imread(str(image_path)), (1400, 720))
            for left in range(0, 120, 4):
                writer.write(np.ascontiguousarray(wide[:, left : left + 1280]))
        writer.release()
    return path


def convert_to_transport_stream(video_path: Path) -> Path:
    """The same video as MPEG-TS, which a client can read without seeking."""
    path = video_path.with_suffix(".ts")
    with av.open(video_path) as source, av.open(path, "w") as target:
        stream = target.add_stream("libx264", 30, width=1280, height=720)
        stream.options = {"preset": "ultrafast"}
        for frame in chain(source.decode(video=0), [None]):
            target.mux(stream.encode(frame))
    return path
