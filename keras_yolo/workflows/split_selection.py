"""Selecting the images that a model or a results file is scored on."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from keras_yolo.class_names import merge_class_names
from keras_yolo.datasets import Dataset, open_dataset, training_splits, tree
from keras_yolo.datasets.splits import (
    HOLD_OUT_NAME,
    compute_hold_out_hash,
    hold_out,
    record_splits,
)
from keras_yolo.errors import UserError, format_argument
from keras_yolo.evaluation.manifest import Manifest
from keras_yolo.logs import logger
from keras_yolo.records import Sample, Split, join
from keras_yolo.runs import Settings
from keras_yolo.split_record import SplitRecord, decode_digests


def is_hold_out_request(datasets: Sequence[Dataset], name: str) -> bool:
    """Whether the split `name` is `val` although none of the `datasets` has one."""
    return tree.normalize_split_name(name) == "val" and not any(d.has(name) for d in datasets)


def select_named_split(datasets: Sequence[Dataset], name: str | None) -> Split:
    """Join the split `name` of `datasets`. It defaults to `val`, `test` or the training split."""
    if name and is_hold_out_request(datasets, name):
        return training_splits(datasets)[1]
    names = {dataset: name or _get_default_split_name(dataset) for dataset in datasets}
    # If no dataset has the split, or none has usable labels, the first one raises the error.
    candidates = [dataset for dataset in datasets if dataset.has(names[dataset])] or datasets
    splits = {dataset: dataset.split(names[dataset]) for dataset in candidates}
    if labelled := [dataset for dataset, split in splits.items() if split.labelled]:
        splits = {dataset: dataset.load_labelled_split(names[dataset]) for dataset in labelled}
    elif not any(split.samples for split in splits.values()):
        candidates[0].load_labelled_split(names[candidates[0]])
    return _join_datasets(splits)


def find_validation_split(
    datasets: Sequence[Dataset], record: SplitRecord | None, settings: Settings | None
) -> tuple[Split | None, SplitRecord | None]:
    """Find the images that a model was validated on.

    Args:
        datasets: Where to look.
        record: The model's record. Models of earlier formats have none.
        settings: The settings of the run whose directory holds the model, if any.

    Returns:
        The validation images, or None if `datasets` are not the model's, and the record. That
        is rebuilt where the images had to be identified by their names or their location.
    """
    if record:
        expected = Counter(decode_digests(record.validation_digests))
        split = _find_images(datasets, record.source_splits.split("+"), expected, _get_digest)
        is_incomplete = len(split) < expected.total()
        if is_incomplete and count_training_images(_join_default_splits(datasets), record):
            # It is the model's dataset, but the images were assigned to other splits since.
            split = _find_images(datasets, _list_split_names(datasets), expected, _get_digest)
        # A few shared images do not make another dataset the model's own.
        if 2 * len(split) >= expected.total() and split.count_objects().any():
            if missing_count := expected.total() - len(split):
                logger.info(
                    f"{missing_count} of the model's validation images are missing or changed."
                )
            return split, record
    splits = _repeat_run_splits(datasets, settings, record) or _match_by_name(datasets, record)
    return (splits[1], record_splits(*splits)) if splits else (None, record)


def select_unseen_split(
    datasets: Sequence[Dataset], name: str | None, record: SplitRecord
) -> Split:
    """Select the split `name` of `datasets`, without the training images in `record`."""
    split = select_named_split(datasets, name)
    if not (training_count := count_training_images(split, record)) or not split.labelled:
        return split
    unseen = exclude_training_images(split, record)
    if not unseen.count_objects().any():
        raise UserError(
            f"{datasets[0].name}: the model was trained on images of the split {split.name!r} "
            f"({training_count} are in its record), and its validation images are not there. "
            f"Choose other `data`, or pass {format_argument('split', split.name)} to score "
            "training images."
        )
    logger.info(f"Left out {len(split) - len(unseen)} images of {split.name}, as training images.")
    return unseen


def exclude_training_images(split: Split, record: SplitRecord) -> Split:
    """Return the images of `split`, which overlaps `record`, that were not trained on."""
    if record.lists_all_training_images:
        digests = set(decode_digests(record.training_digests))
        samples = [sample for sample in split.samples if sample.digest not in digests]
    else:  # Only the validation images are known not to be trained on.
        digests = set(decode_digests(record.validation_digests))
        samples = [sample for sample in split.samples if sample.digest in digests]
    return replace(split, samples=samples)


def select_verification_split(
    datasets: Sequence[Dataset],
    fallback: Split,
    record: SplitRecord | None,
    settings: Settings | None,
) -> tuple[Split, SplitRecord | None]:
    """Select the images on which an export is compared with its Keras model.

    Args:
        datasets: Where to look for the model's validation images.
        fallback: The images to use otherwise, less those that the model was trained on.
        record: The model's record, if it has one.
        settings: The settings of the run whose directory holds the model, if any.

    Returns:
        The images, and the record as `find_validation_split` returns it.
    """
    split, record = find_validation_split(datasets, record, settings)
    if split:
        return split, record
    source = "that may include training images"
    if record and not count_training_images(fallback, record):
        source = "of another dataset"
    elif record and (unseen := exclude_training_images(fallback, record)).count_objects().any():
        fallback, source = unseen, "that it was not trained on"
    elif record:
        source = "that include training images"
    logger.info(
        f"The model's validation images were not found. Its exports are verified on images {source}"
        ", so the mAP below compares them with Keras and is not the model's validation score."
    )
    return fallback, record


def select_split_without_record(
    datasets: Sequence[Dataset], name: str | None, class_names: Collection[str]
) -> Split:
    """Select images for a model of an earlier format, which may have been trained on `datasets`.

    If its `class_names` are those of a dataset that has only a training split, the result is the
    hold-out that such a model's run would have used.

    `name` is None, or `val` where no dataset has that split, which always selects the hold-out.
    """
    if name:
        return training_splits(datasets, hold_out_key="id")[1]
    split = select_named_split(datasets, None)
    source = split
    if any(dataset.legacy_split for dataset in datasets):  # Its run did not read these splits.
        source = _join_datasets(
            {d: d.split(d.legacy_split or _get_default_split_name(d)) for d in datasets}
        )
    elif {"val", "test"} & set(split.name.split("+")):
        return split
    if set(source.class_names) != set(class_names):
        return split
    train, val = hold_out(source, "id")
    if not (train.count_objects().any() and val.count_objects().any()):
        return split
    logger.info(
        "The model does not record its training images and has this dataset's classes, so only "
        f"the hold-out is scored. Pass {format_argument('split', split.name)} if it was trained "
        "on other images."
    )
    return val


def select_listed_images(
    datasets: Sequence[Dataset], name: str | None, manifest: Manifest
) -> Split:
    """Select the images of `manifest` in `datasets`, from the split `name` if that is given."""
    names = [name] if name and not is_hold_out_request(datasets, name) else []
    preferred = names or [*manifest.split.split("+"), "train", "trainval", tree.WHOLE_DATASET]
    split = _find_images(
        datasets,
        names or [*preferred, *_list_split_names(datasets)],
        Counter(manifest.images),
        lambda sample: (str(sample.id), sample.digest if sample.source else None),
    )
    if len(split) < len(manifest.images):  # The image files are absent or were encoded again.
        ids = Counter(id for id, _ in manifest.images)
        split = _find_images(datasets, preferred, ids, lambda sample: str(sample.id))
    if missing_count := len(manifest.images) - len(split):
        raise UserError(
            f"{datasets[0].name}: lacks {missing_count} of the {len(manifest.images)} images of "
            f"{manifest.split!r} that the results are for. Choose their `data` and `split`."
        )
    return replace(split, name=manifest.split)


def count_training_images(split: Split, record: SplitRecord) -> int:
    """Count the images of `split` that `record` lists as training images."""
    digests = set(decode_digests(record.training_digests))
    return sum(sample.digest in digests for sample in split.samples)


def _get_digest(sample: Sample) -> int | None:
    return sample.digest


def _get_default_split_name(dataset: Dataset) -> str:
    names = (name for name in ("val", "test") if dataset.has(name) and dataset.split(name).samples)
    return next(names, None) or dataset.get_default_training_split()


def _join_default_splits(datasets: Sequence[Dataset]) -> Split:
    return join([dataset.split(_get_default_split_name(dataset)) for dataset in datasets])


def _list_split_names(datasets: Sequence[Dataset]) -> list[str]:
    return [name for dataset in datasets for name in dataset.split_names]


def _find_images(
    datasets: Sequence[Dataset],
    split_names: Iterable[str],
    keys: Counter,
    get_key: Callable[[Sample], Hashable],
) -> Split:
    """Collect the images with `keys`, reading no more of the splits `split_names` than needed."""
    remaining = keys.copy()
    parts: dict[Dataset, list[Split]] = {dataset: [] for dataset in datasets}
    for name in dict.fromkeys(split_names):
        for dataset in (d for d in datasets if remaining.total() and d.has(name)):
            split = dataset.split(name)
            selected = set()
            # Of several copies of an image, the held-out one has the lowest hash value.
            for sample in sorted(split.samples, key=compute_hold_out_hash):
                if remaining[key := get_key(sample)]:
                    remaining[key] -= 1
                    selected.add(sample)
            if samples := [sample for sample in split.samples if sample in selected]:
                part_name = split.name if len(samples) == len(split) else HOLD_OUT_NAME
                parts[dataset].append(replace(split, name=part_name, samples=samples))
    return _join_datasets({dataset: join(splits) for dataset, splits in parts.items() if splits})


def _join_datasets(splits: dict[Dataset, Split]) -> Split:
    declared = []
    for dataset, split in splits.items():
        if len(splits) > 1 and dataset.has("train"):
            # Where only the objects name the classes, a small split may lack some.
            names = merge_class_names(split.class_names, dataset.split("train").class_names)
            split = split.with_classes(names)
        declared.append(split)
    return join(declared, separate_datasets=True)


def _repeat_run_splits(
    datasets: Sequence[Dataset], settings: Settings | None, record: SplitRecord | None
) -> tuple[Split, Split] | None:
    """Split `datasets` as the run did, if they are at its location or, without a record, match."""
    if not settings:
        return None
    options = settings.options
    arguments = (options.train_split, options.val_split, settings.hold_out_key)
    if [dataset.name for dataset in datasets] == options.data:
        return training_splits(datasets, *arguments)
    if record or not set(_join_default_splits(datasets).class_names) <= {*settings.class_names}:
        return None
    try:
        # Separate instances, so that an unrelated dataset reports no hold-out among its problems.
        train, val = training_splits([open_dataset(d.name) for d in datasets], *arguments)
    except UserError:
        return None
    return (train, val) if settings.matches(len(train), train.class_names) else None


def _match_by_name(
    datasets: Sequence[Dataset], record: SplitRecord | None
) -> tuple[Split, Split] | None:
    """Recognize a dataset without a validation split whose images were resized or encoded again."""
    if not record:
        return None
    train, val = hold_out(_join_default_splits(datasets))
    is_same = record_splits(train, val).name_fingerprint == record.name_fingerprint
    return (train, val) if is_same else None
