"""Datasets from tensorflow-datasets. Images are read from the prepared files, without a copy."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from keras_yolo import images, startup
from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import Entry, Layout, Listing, Object, SplitSource
from keras_yolo.datasets.formats import class_folders
from keras_yolo.errors import UserError, format_cause
from keras_yolo.records import clean_name

PREFIX = "tfds:"
# A TFRecord frames each record with its length and a checksum before, and a checksum after.
_FRAME_BEFORE, _FRAME_AFTER = 12, 4
# The builder numbers COCO's 80 categories consecutively, in the order of these ids.
COCO_CATEGORY_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


def read(name: str, whole_images: bool) -> Layout:
    """Return the layout of the tfds dataset `name`, with a class per image if `whole_images`."""
    builder = _prepare_builder(name)
    features = builder.info.features
    try:
        features["image"]
        if not whole_images:
            features["objects"]["bbox"]
        names = (features if whole_images else features["objects"])["label"].names
    except (KeyError, TypeError, AttributeError) as error:
        expected = "`label`" if whole_images else "`objects` with `bbox` and `label`"
        raise UserError(
            f"{PREFIX}{name}: this stage needs the features `image` and {expected}. "
            "Choose another dataset, or the other `stage`."
        ) from error
    names = list(map(clean_name, names))
    is_coco = builder.name.startswith("coco") and len(names) == len(COCO_CATEGORY_IDS)
    category_ids: dict[str, int | str] = (
        dict(zip(names, COCO_CATEGORY_IDS, strict=True)) if is_coco else {}
    )

    def create_listing(split: str) -> Listing:
        return Listing(_read_entries(builder, split, names, whole_images), names, category_ids)

    splits = {
        tree.normalize_split_name(split): SplitSource(partial(create_listing, split))
        for split in builder.info.splits
    }
    return Layout(splits, format="tfds", labels_expected="a split whose labels are published")


def _prepare_builder(name: str) -> Any:
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Or TensorFlow asks Google Cloud for a token.
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # Each builder and mirror fails in a way of its own.
        raise UserError(
            f"{PREFIX}{name} could not be prepared ({format_cause(error)}). Check the name, or "
            "download the dataset and pass its directory, as in `data='VOCdevkit/VOC2007'`."
        ) from error
    if builder.info.file_format.value != "tfrecord" or not os.path.isdir(builder.data_dir):
        raise UserError(f"{builder.data_dir}: prepare it as TFRecord files on a local disk.")
    return builder


def _read_entries(
    builder: Any, split: str, names: list[str], whole_images: bool
) -> Iterator[Entry]:
    import tensorflow as tf
    import tensorflow_datasets as tfds

    parse = partial(
        builder.info.features.deserialize_example, decoders={"image": tfds.decode.SkipDecoding()}
    )
    # The builders mark withheld labels only by leaving them out of a test split.
    may_be_withheld = split.startswith("test")
    for path in map(str, builder.info.splits[split].filepaths):
        start = 0
        records = tf.data.TFRecordDataset(path).map(lambda record: (record, parse(record)))
        records = records.with_options(startup.create_dataset_options())
        for record, example in records.as_numpy_iterator():
            offset = start + _FRAME_BEFORE + record.find(example["image"])
            source = images.Embedded(path, offset, len(example["image"]))
            start += _FRAME_BEFORE + len(record) + _FRAME_AFTER
            file_name = example.get("image/filename", example.get("file_name", b"")).decode()
            id = int(example["image/id"]) if "image/id" in example else tree.get_stem(file_name)
            if whole_images:
                label = example["label"]
                objects = [Object(names[label], class_folders.WHOLE_IMAGE)] if label >= 0 else []
            else:
                # The voc builder divides one-based minima by the size as they are.
                one_based_size = (
                    images.inspect_image(source).size if builder.name == "voc" else None
                )
                objects = _convert_objects(example["objects"], names, one_based_size)
            entry = Entry(
                id or f"{tree.get_stem(path)}-{start}", source, str(source), fractions=True
            )
            entry.objects = None if may_be_withheld and not objects else objects
            yield entry


def _convert_objects(
    columns: dict[str, Any], names: list[str], one_based_size: tuple[int, int] | None
) -> list[Object]:
    x_offset, y_offset = (1 / length for length in one_based_size) if one_based_size else (0, 0)
    objects = []
    for index, (top, left, bottom, right) in enumerate(columns["bbox"].tolist()):
        item = Object(
            names[columns["label"][index]],
            (max(left - x_offset, 0), max(top - y_offset, 0), right, bottom),
        )
        item.difficult = "is_difficult" in columns and bool(columns["is_difficult"][index])
        item.crowd = "is_crowd" in columns and bool(columns["is_crowd"][index])
        item.area = float(columns["area"][index]) if "area" in columns else None
        objects.append(item)
    return objects
