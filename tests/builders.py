"""Small datasets in every format, and small records."""

import json
import os
import subprocess
import sys
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
from matplotlib import cbook
from PIL import Image

from keras_yolo import open_dataset
from keras_yolo.records import Detections, Sample, Split

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
PORTRAIT = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))  # public domain
CAT = ("cat", 10, 20, 50, 60)  # name, left, top, right, bottom, in pixels from 0
DOG = ("dog", 40, 8, 90, 72)
SIZE = (100, 80)


def write_file(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_image(path, size=SIZE, **options):
    """Write a smooth random image that is seeded by `path`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(bytes(path))).integers(256, size=(4, 4, 3))
    Image.fromarray(noise.astype(np.uint8)).resize(size).save(path, **options)
    return path


def format_voc_xml(objects=(CAT,), size=SIZE, extra=""):
    parts = [
        f"<object><name>{name}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for name, left, top, right, bottom in objects
    ]
    declared = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n{extra}{declared}\n{''.join(parts)}</annotation>\n"


def format_yolo_txt(objects=(CAT,), names=("cat", "dog"), size=SIZE):
    (w, h) = size
    return "".join(
        f"{names.index(name)} {(x + x2) / 2 / w} {(y + y2) / 2 / h} {(x2 - x) / w} {(y2 - y) / h}\n"
        for name, x, y, x2, y2 in objects
    )


def build_coco_document(by_file, ids=(("cat", 3), ("dog", 18)), size=SIZE):
    annotations = [
        {"image_id": image, "category_id": dict(ids)[name], "bbox": [x, y, x2 - x, y2 - y]}
        for image, objects in enumerate(by_file.values(), 1)
        for name, x, y, x2, y2 in objects
    ]
    return {
        "images": [
            {"id": image, "file_name": name, "width": size[0], "height": size[1]}
            for image, name in enumerate(by_file, 1)
        ],
        "annotations": [
            annotation | {"id": index} for index, annotation in enumerate(annotations, 1)
        ],
        "categories": [{"id": id, "name": name} for name, id in ids],
    }


def write_json(path, document):
    return write_file(path, json.dumps(document))


def write_flat_voc(directory, count, objects=(CAT, DOG)):
    for index in range(count):
        write_image(f"{directory}/p{index}.jpg")
        write_file(f"{directory}/p{index}.xml", format_voc_xml(objects))
    return Path(directory)


def prepare_tfds_voc(tmp_path, monkeypatch):
    """Prepare `tfds:voc/2007` from a local devkit of four images, and return the devkit."""
    import tensorflow_datasets as tfds

    devkit = Path("kit/VOCdevkit/VOC2007")
    tags = "<object><pose>Left</pose><truncated>0</truncated><difficult>0</difficult>"
    for split, names in {"train": "ab", "val": "c", "test": "d"}.items():
        write_file(devkit / f"ImageSets/Main/{split}.txt", "\n".join(names))
        for name in names:
            write_image(devkit / f"JPEGImages/{name}.jpg")
            write_file(
                devkit / f"Annotations/{name}.xml",
                format_voc_xml([CAT, DOG]).replace("<object>", tags),
            )
    # tfds reads the variable at import, so it is for subprocesses only.
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "prepared"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "prepared"))
    local = dict.fromkeys(("trainval", "test"), tmp_path / "kit")
    with mock.patch.object(
        tfds.download.DownloadManager, "download_and_extract", return_value=local
    ):
        open_dataset("tfds:voc/2007")
    assert (tmp_path / "prepared/voc/2007").is_dir()  # Or a subprocess would download it.
    return devkit


def read_objects(data, split="all"):
    """Return {image's stem: its objects}, and the dataset's problems, as text."""
    dataset = open_dataset(data)
    images = dataset.split(split)
    objects_by_stem = {
        Path(str(sample.source)).stem: [
            (images.class_names[label], *(round(edge, 2) for edge in box))
            for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True)
        ]
        for sample in images.samples
    }
    return objects_by_stem, dataset.problems.summary()


def build_split_from_objects(*images, names=("cat", "dog")):
    """Build a split. Each image is a list of objects, which may end in "difficult" or "crowd"."""
    samples = [
        Sample(
            f"image{index}",
            "",
            SIZE,
            np.array([item[1:5] for item in objects], np.float32).reshape(-1, 4),
            np.array([names.index(item[0]) for item in objects], np.int32),
            np.array(["difficult" in item for item in objects], bool),
            np.array(["crowd" in item for item in objects], bool),
        )
        for index, objects in enumerate(images)
    ]
    return Split("val", samples, list(names))


def build_detections(*scored, names=("cat", "dog")):
    """Build detections from (score, object) pairs."""
    return Detections(
        np.array([item[1:5] for _, item in scored], np.float32).reshape(-1, 4),
        np.array([score for score, _ in scored], np.float32),
        np.array([names.index(item[0]) for _, item in scored], np.int32),
        list(names),
    )


def build_small_grid_network(class_count):
    """Build a seeded network for 64x64 images, with a 2x2 grid head and no batch norm."""
    from keras_yolo.models.heads import grid
    from keras_yolo.models.layers import apply_darknet_conv

    # isort: split
    import keras

    keras.utils.set_random_seed(0)
    image = keras.Input((64, 64, 3))
    x = apply_darknet_conv(keras.layers.Rescaling(1 / 255)(image), 4, 7, strides=4, name="conv")
    x = keras.layers.Flatten()(keras.layers.MaxPooling2D()(x))
    network = keras.Model(image, grid.apply_output_layers(x, 2, 10 + class_count))
    grid.initialize_output_bias(network, class_count)
    return network


def run_python(*arguments, timeout=600, executable=(sys.executable,), **environment):
    """Run a new Python process, which must succeed, and return it."""
    process = subprocess.run(
        [*executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | environment,
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]
    return process
