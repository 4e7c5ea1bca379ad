"""Choosing the training and validation images, keeping them disjoint, and recording them."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from keras_yolo import images
from keras_yolo.datasets import tree
from keras_yolo.datasets.dataset import Dataset
from keras_yolo.errors import UserError, format_argument
from keras_yolo.records import Sample, Split, join
from keras_yolo.split_record import SplitRecord, compute_fingerprint, encode_digests

HOLD_OUT_FRACTION = 0.15
HOLD_OUT_NAME = "held-out val"


def training_splits(
    datasets: Sequence[Dataset],
    train_name: str | None = None,
    val_name: str | None = None,
    hold_out_key: str = "file_name",
) -> tuple[Split, Split]:
    """Select the training and validation images of one or more datasets.

    Args:
        datasets: The opened datasets. Their classes are joined by name.
        train_name: The training split. Defaults to `train`.
        val_name: The validation split. Defaults to `val`, or else to a hold-out.
        hold_out_key: What decides the hold-out: `"file_name"`, or `"id"` as in runs of formats
            1 and 2.

    Returns:
        The training and validation splits, which share one list of classes.
    """
    if val_name and tree.normalize_split_name(val_name) == "val":
        val_name = val_name if any(_has_val(d, hold_out_key) for d in datasets) else None
    if val_name:
        trains = [
            d.load_labelled_split(train_name or d.get_default_training_split()) for d in datasets
        ]
        # The paper trains on two years of VOC, and only one of them has test labels.
        usable = [d for d in datasets if d.has(val_name) and d.split(val_name).labelled]
        pairs = [
            (
                train,
                dataset.load_labelled_split(val_name) if dataset in (usable or datasets) else None,
            )
            for dataset, train in zip(datasets, trains, strict=True)
        ]
    else:
        pairs = [_select_default_splits(dataset, train_name, hold_out_key) for dataset in datasets]
    # Where only the objects name the classes, a small validation split may lack some.
    trains = [train for train, _ in pairs]
    vals = [val.with_classes(train.class_names) for train, val in pairs if val is not None]
    train, val = join(trains, separate_datasets=True), join(vals, separate_datasets=True)
    val_by_digest = {sample.digest: sample for sample in val.samples}
    outcome = "It inflates the validation mAP." if val_name else "It is not trained on."
    for sample in train.samples:
        if duplicate := val_by_digest.get(sample.digest):
            alias = "" if duplicate.source == sample.source else f", as {duplicate.source}"
            message = f"{sample.source}: is validated on too{alias}. {outcome}"
            datasets[0].problems.add("in two splits", message)
    if not val_name:
        train = replace(train, samples=[s for s in train.samples if s.digest not in val_by_digest])
    if not train.count_objects().any():
        raise UserError(
            f"{datasets[0].name}: too few labelled images to train on some and validate on "
            f"others. Add images, or pass {format_argument('val_split', train.name)} to validate "
            "on the same ones."
        )
    val = val.with_classes(train.class_names)
    return train.with_classes(val.class_names), val


def _has_val(dataset: Dataset, hold_out_key: str) -> bool:
    return dataset.has("val") and not (hold_out_key == "id" and dataset.legacy_split)


def _select_default_splits(
    dataset: Dataset, train_name: str | None, hold_out_key: str
) -> tuple[Split, Split]:
    if hold_out_key == "id" and train_name in (None, tree.WHOLE_DATASET):
        train_name = dataset.legacy_split or train_name
    train = dataset.load_labelled_split(train_name or dataset.get_default_training_split())
    if _has_val(dataset, hold_out_key) and dataset.split("val").samples:
        val = dataset.load_labelled_split("val")
        training_sources = {sample.source for sample in train.samples}
        if not all(sample.source in training_sources for sample in val.samples):
            return train, val
    train, val = hold_out(train, hold_out_key)
    dataset.problems.add(
        "no separate validation split",
        f"{dataset.name}: {len(val)} of its images are held out, the same ones in every run.",
    )
    return train, val


def hold_out(split: Split, key: str = "file_name") -> tuple[Split, Split]:
    """Partition `split` by a hash of each image's `key`, so that added images move no others."""
    hash_values = [compute_hold_out_hash(sample, key) for sample in split.samples]
    pairs = list(zip(hash_values, split.samples, strict=True))
    # A small dataset still gets one validation image with objects.
    min_hash = min((value for value, sample in pairs if sample.labels.size), default=0)
    threshold = max(HOLD_OUT_FRACTION, min_hash)
    train = [sample for value, sample in pairs if value > threshold]
    val = [sample for value, sample in pairs if value <= threshold]
    return replace(split, samples=train), replace(split, name=HOLD_OUT_NAME, samples=val)


def compute_hold_out_hash(sample: Sample, key: str = "file_name") -> float:
    """Hash `sample` by its `key`, "file_name" or "id", into [0, 1). The lowest are held out."""
    # Roboflow names the augmented copies of an image `name.rf.<hash>`; they share a value.
    name = re.sub(r"\.rf\.\w+$", "", _HOLD_OUT_KEYS[key](sample))
    return zlib.crc32(name.encode(errors="replace")) / 2**32


def _get_file_stem(sample: Sample) -> str:
    if sample.source and not isinstance(sample.source, images.Embedded):
        return tree.get_stem(str(sample.source))
    # Without a file, a string id is the original file's stem. A numeric id is arbitrary.
    return tree.get_stem(sample.id) if isinstance(sample.id, str) else str(sample.digest)


_HOLD_OUT_KEYS: dict[str, Callable[[Sample], str]] = {
    "file_name": _get_file_stem,
    "id": lambda sample: tree.get_stem(str(sample.id)),
}


def record_splits(train: Split, val: Split) -> SplitRecord:
    """Describe the `train` and `val` images by hashes that do not depend on their location."""
    train_digests, val_digests = (
        sorted(sample.digest or 0 for sample in split.samples) for split in (train, val)
    )
    # The object counts tell apart datasets whose files are merely numbered alike.
    train_names, val_names = (
        [(_get_file_stem(sample), len(sample.labels)) for sample in split.samples]
        for split in (train, val)
    )
    return SplitRecord(
        source_splits=val.name.replace(HOLD_OUT_NAME, train.name),
        validation_digests=encode_digests(val_digests),
        training_digests=encode_digests(train_digests),
        training_count=len(train),
        content_fingerprint=compute_fingerprint(train_digests, val_digests),
        name_fingerprint=compute_fingerprint(train_names, val_names),
    )
