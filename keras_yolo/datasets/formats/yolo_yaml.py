"""The splits of a YOLO dataset whose `data.yaml` states their directories or lists."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

from keras_yolo import scan
from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import Layout, Listing, SplitSource
from keras_yolo.datasets.formats import per_image, yolo
from keras_yolo.datasets.formats.reader import read_content
from keras_yolo.datasets.formats.yolo_config import Config
from keras_yolo.datasets.formats.yolo_rows import RowParser
from keras_yolo.datasets.pairing import pair_files
from keras_yolo.datasets.references import PathIndex, report_outside_files
from keras_yolo.datasets.split_lists import resolve_list
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError

type Selection = tuple[list[str], list[str]]  # images, and the label files that may be theirs


def read(files: Tree, labels: Sequence[str], path: str, config: Config) -> Layout:
    """Read `labels` among `files` into the splits that `config`, loaded from `path`, describes."""
    parser = RowParser(files, labels, config.class_names, config.keypoint_value_count)
    if not config.splits:
        return yolo.read(files, labels, parser)

    def create_listing(selections: list[Selection], error: UserError | None) -> Listing:
        if error:
            raise error
        pairs: per_image.Members = dict.fromkeys(
            pair for selection in selections for pair in pair_files(files, *selection)
        )
        return Listing(per_image.read_entries(pairs, parser, files.problems), config.class_names)

    locations = _locate_splits(files, path, config)
    # Roboflow writes a project without splits to `export/`, and lists the usual splits regardless.
    is_unsplit = all(isinstance(location, UserError) for location in locations.values())
    if is_unsplit and os.path.isdir(os.path.join(tree.get_directory(path), "export", "images")):
        return yolo.read(files, labels, parser)
    selector = _FileSelector(files, labels)
    sources = {}
    for name, values in config.splits.items():
        selections, error = [], None
        for value in values:
            location = locations[value]
            try:
                if not isinstance(location, UserError):
                    selections.append(selector.select(location))
                elif name == "train":
                    raise location
                else:  # Roboflow lists all three splits, whether or not it exports them.
                    files.problems.add("missing split", str(location))
            except UserError as caught:
                error = caught
        if selections or error:
            paths = [file for selection in selections for group in selection for file in group]
            sources[name] = SplitSource(partial(create_listing, selections, error), paths)
    return Layout(
        sources, f"no split in {tree.get_file_name(path)} has it. Add it to one to use it."
    )


def find_root(path: str, config: Config) -> str:
    """Return the root of the dataset when only the `path` of its `config` is given."""
    directory = tree.get_directory(path)
    stated = os.path.normpath(os.path.join(directory, config.root))
    is_below = stated.startswith(os.path.join(directory, "")) and os.path.isdir(stated)
    return stated if is_below else directory


def _locate_splits(files: Tree, path: str, config: Config) -> dict[str, str | UserError]:
    """Find each split value on this computer. The dataset's own files win over any others."""
    directory = tree.get_directory(path)
    bases = [os.path.normpath(os.path.join(directory, config.root)), directory]
    if root_name := config.root.rstrip("/").rpartition("/")[2]:
        # A root from another computer often still names a directory near the file.
        bases += [os.path.join(up, root_name) for up in (directory, os.path.dirname(directory))]
    bases.append(files.root)
    values = dict.fromkeys(value for values in config.splits.values() for value in values)
    candidates = {value: list(dict.fromkeys(_list_candidates(value, bases))) for value in values}
    written = {value: paths[0] for value, paths in candidates.items()}
    existing = {value: list(filter(os.path.exists, paths)) for value, paths in candidates.items()}
    own = {value: next(filter(files.contains, paths), None) for value, paths in existing.items()}
    for value in (value for value in values if not existing[value]):
        own[value] = _find_equivalent_directory(files, candidates[value])
    # `/a/images` and `/b/images` are different directories, so `images` cannot be both.
    for location in set(own.values()) - {None}:
        if len({written[v] for v in values if own[v] == location or written[v] == location}) > 1:
            for other in values:
                if own[other] == location != written[other]:
                    own[other] = None
    # A copy of a dataset does not fall back on the original for a split that it lacks.
    is_copy = any(own[value] and not files.contains(written[value]) for value in values)
    locations: dict[str, str | UserError] = {}
    for value in values:
        outside = [p for p in existing[value] if not files.contains(p) and not is_copy]
        location = own[value] or next(iter(outside), None)
        if location is None:
            tried = [p for p in candidates[value] if p not in existing[value]]
            message = f"{path}: {value} was not found in the dataset. Correct the path."
            locations[value] = UserError(f"{message} Tried: {', '.join(tried)}")
            continue
        if location != written[value] and not value.startswith("../"):
            files.problems.add("moved path", f"{path}: {location} is used for {value}.")
        locations[value] = location
    return locations


def _find_equivalent_directory(files: Tree, candidates: Iterable[str]) -> str | None:
    """Return the only match of `candidates`, ignoring letter case and the spelling of `val`."""

    def get_key(path: str) -> tuple[str, ...]:
        return tuple(re.sub(r"^valid(ation)?$", "val", x.lower()) for x in files.get_parts(path))

    keys = {get_key(path) for path in candidates if files.contains(path)}
    matches = [directory for directory in files.images_by_directory if get_key(directory) in keys]
    return matches[0] if len(matches) == 1 else None


def _list_candidates(value: str, bases: Sequence[str]) -> Iterator[str]:
    """Yield the path as written, and then its tails, under each of `bases`."""
    parts = value.replace("\\", "/").rstrip("/").split("/")
    for start in range(len(parts)):
        # A tail without the path's split would lead to another split's images.
        if 0 < start == len(parts) - 1 and tree.find_split_in_name(parts[start - 1]):
            break
        for base in bases:
            yield os.path.normpath(os.path.join(base, "/".join(parts[start:])))


class _FileSelector:
    def __init__(self, files: Tree, labels: Sequence[str]) -> None:
        self._files = files
        self._images = files.images_by_directory
        self._labels = tree.group_by_directory(labels)

    def select(self, location: str) -> Selection:
        """Return the files of a split's directory or list."""
        if os.path.isdir(location):
            images = self._list_recursively(location, self._images, scan.filter_images)
            report_outside_files(self._files, (p for p in images if not self._files.contains(p)))
            directories = dict.fromkeys([_find_label_directory(location), location])
            label_lists = (
                self._list_recursively(d, self._labels, _select_labels) for d in directories
            )
            return images, next(filter(None, label_lists), [])
        images = list(resolve_list(self._files, location, [self._index], allow_outside=True))
        labels = []
        for directory, members in tree.group_by_directory(images).items():
            # The other label files here belong to other splits.
            keys = set(map(tree.get_match_key, members))
            groups = [self._list_labels(d) for d in (_find_label_directory(directory), directory)]
            labels += [path for path in groups[0] or groups[1] if tree.get_match_key(path) in keys]
        return images, labels

    @cached_property
    def _index(self) -> PathIndex:
        return PathIndex(self._files)

    def _list_labels(self, directory: str) -> list[str]:
        if directory in self._labels or directory in self._images:
            return self._labels.get(directory, [])
        return _select_labels(
            os.path.join(directory, name) for name in sorted(os.listdir(directory))
        )

    def _list_recursively(
        self,
        directory: str,
        scanned: dict[str, list[str]],
        select: Callable[[Iterable[str]], list[str]],
    ) -> list[str]:
        prefix = os.path.join(directory, "")
        groups = [paths for key, paths in scanned.items() if (key + os.sep).startswith(prefix)]
        # A directory that is outside the root, hidden or linked twice has not been scanned.
        return [path for paths in groups for path in paths] or select(scan.walk(directory))


def _select_labels(paths: Iterable[str]) -> list[str]:
    texts = scan.filter_by_suffix(paths, ".txt")
    return [p for p in texts if not yolo.is_reserved_name(p) or yolo.probe(read_content(p))]


def _find_label_directory(directory: str) -> str:
    """Return the `labels` directory that mirrors the last `images` in the path, or `directory`."""
    parts = directory.split(os.sep)
    for index in reversed(range(len(parts))):
        if tree.IMAGE_DIRECTORY.fullmatch(parts[index]):
            for name in ("labels", "Labels", "LABELS", "label", "annotations", "Annotations"):
                mirrored = os.sep.join([*parts[:index], name, *parts[index + 1 :]])
                if os.path.isdir(mirrored):
                    return mirrored
    return directory
