"""A dataset of any format, and its splits by name."""

import os

from keras_yolo import scan
from keras_yolo.datasets import demo, tfds, tree
from keras_yolo.datasets.accounting import Accounting
from keras_yolo.datasets.annotations import Entry, Layout, Listing, verify
from keras_yolo.datasets.format_detection import detect_layout
from keras_yolo.datasets.formats import FORMAT_NAMES, class_folders
from keras_yolo.datasets.problems import Problems
from keras_yolo.errors import UserError
from keras_yolo.files import StrPath
from keras_yolo.records import Split, join


def resolve_name(data: StrPath) -> str:
    """Return a name for the dataset `data` that is independent of the working directory."""
    name = os.fspath(data)
    if name == demo.NAME or name.startswith(tfds.PREFIX):
        return name
    return os.path.abspath(os.path.expanduser(name))


class Dataset:
    """A dataset whose splits are read and checked on first use. `problems` has the findings.

    Args:
        data: The dataset, as `open_dataset` takes it.
        whole_images: Whether each image has one class instead of boxes.
        need_images: Whether labels without their image are skipped.
    """

    def __init__(self, data: StrPath, whole_images: bool = False, need_images: bool = True) -> None:
        self.name = resolve_name(data)
        self.problems = Problems()
        self._layout = detect_layout(self.name, self.problems, whole_images)
        splits = self._layout.splits
        if {"train", tree.EVAL_SPLIT} <= splits.keys() and "val" not in splits:
            splits["val"] = splits.pop(tree.EVAL_SPLIT)
            self._layout.legacy_split = self._layout.legacy_split or "train"
        self._need_images = need_images
        self._read: dict[str, Split] = {}
        self._accounting = Accounting(self._layout, self.problems)
        self.format = self._layout.format
        self.root = self._layout.root  # None for a dataset that is not a directory
        self.legacy_split = self._layout.legacy_split
        self.split_names = list(self._layout.splits)

    def has(self, name: str) -> bool:
        """Return whether the split `name` exists, or each part of one such as `train+val`."""
        return all(part in self.split_names for part in self._parse_split_name(name))

    def split(self, name: str) -> Split:
        """The split `name`, which may join several, as in `train+val`."""
        if not self.has(name):
            raise UserError(
                f"{self.name}: has no split {name!r}. Choose from: {', '.join(self.split_names)}."
            )
        for part in self._parse_split_name(name):
            if part not in self._read:
                self._read[part] = self._read_split(part)
        return join([self._read[part] for part in self._parse_split_name(name)])

    def load_labelled_split(self, name: str) -> Split:
        """The split `name`, which must have objects to learn from or to score."""
        split = self.split(name)
        if split.count_objects().any():
            return split
        if not split.samples:
            cause = "has no usable image"
        elif any(sample.ignored.any() for sample in split.samples):
            cause = "has only crowds and difficult objects"
        else:
            cause = f"has no labelled object. Expected {self._layout.labels_expected}"
        details = self.problems.summary(max_lines=8)
        raise UserError(f"{self.name}: the split {name!r} {cause}.\n{details}".strip())

    def get_default_training_split(self) -> str:
        default_names = [
            name for name in ("train", "trainval", tree.WHOLE_DATASET) if name in self.split_names
        ]
        if not self.split_names:
            details = self.problems.summary(max_lines=8)
            raise UserError(f"{self.name}: has no usable label file.\n{details}".strip())
        if not default_names and len(self.split_names) != 1:
            raise UserError(
                f"{self.name}: has no `train` split. Choose one with `train_split`: "
                f"{', '.join(self.split_names)}."
            )
        return (default_names or self.split_names)[0]

    def count_files(self) -> dict[str, tuple[int, int]]:
        """Return (total, used by the splits read so far) for `images` and for `label files`."""
        groups = {"images": self._layout.images, "label files": self._layout.labels}
        used = self._accounting.used
        return {name: (len(paths), len(used.intersection(paths))) for name, paths in groups.items()}

    def _read_split(self, name: str) -> Split:
        source = self._layout.splits[name]
        try:
            listing = source.read()
        except UserError:
            self._accounting.record_split(name, ())
            raise
        split, used = verify(name, listing, self._layout, self.problems, self._need_images)
        self._accounting.record_split(name, used)
        return split

    def _parse_split_name(self, name: str) -> list[str]:
        parts = list(map(tree.normalize_split_name, name.split("+")))
        if tree.EVAL_SPLIT not in self.split_names:
            parts = ["val" if part == tree.EVAL_SPLIT else part for part in parts]
        return (
            ["train", "val"]
            if parts == ["trainval"] and parts[0] not in self.split_names
            else parts
        )


def open_dataset(data: StrPath, stage: str = "detect", need_images: bool = True) -> Dataset:
    """Detect the format of a dataset. Its splits are read on first use.

    Args:
        data: A directory, a `data.yaml`, one label document such as a COCO `.json`, or `tfds:NAME`.
        stage: `"detect"` for boxes, or `"classify"` for one class per image.
        need_images: Whether labels without their image are skipped.

    Returns:
        The `Dataset`.
    """
    dataset = Dataset(data, stage == "classify", need_images)
    if stage == "detect" and dataset.format == class_folders.FORMAT:
        raise UserError(
            f"{dataset.name}: holds directories of images but no labels as {FORMAT_NAMES}. "
            "Label the images, or use `stage='classify'` if each directory is a class."
        )
    return dataset


def sample_unlabelled_images(directory: StrPath, max_count: int) -> Split:
    """Return up to `max_count` evenly spaced readable images under `directory`, without labels."""
    paths = scan.filter_images(scan.walk(resolve_name(directory)))
    entries = [Entry(path, path, path) for path in paths[:: len(paths) // max_count + 1]]
    return verify(tree.WHOLE_DATASET, Listing(entries), Layout({}), Problems(), need_images=True)[0]
