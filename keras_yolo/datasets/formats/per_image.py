"""The splits of formats that have one label file for each image: by lists, or by directories."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import Entry, Layout, Listing, SplitSource
from keras_yolo.datasets.pairing import Pair
from keras_yolo.datasets.problems import Problems
from keras_yolo.datasets.references import PathIndex
from keras_yolo.datasets.split_lists import resolve_list
from keras_yolo.datasets.split_names import assign_directory_splits
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError
from keras_yolo.files import read_bytes

type LabelParser = Callable[[Entry], None]  # fills an entry in from the file at its `origin`
# The images of a split. A list may flag whether each one shows an object.
type Members = dict[Pair, bool | None]


def build_layout(
    files: Tree,
    pairs: Sequence[Pair],
    lists: dict[str, list[str]],
    parse_label: LabelParser,
    class_names: Sequence[str] = (),
) -> Layout:
    """Assign images and their label files to splits.

    Args:
        files: The dataset's files.
        pairs: Each image with its label file.
        lists: {split: list files}. Without any, the directories decide.
        parse_label: Reads one label file.
        class_names: The classes that the dataset declares.
    """

    def create_listing(members: Members | UserError) -> Listing:
        if isinstance(members, UserError):
            raise members
        return Listing(read_entries(members, parse_label, files.problems), class_names)

    def create_source(members: Members | UserError) -> SplitSource:
        claimed = () if isinstance(members, UserError) else members
        paths = [path for pair in claimed for path in pair if path]
        return SplitSource(partial(create_listing, members), paths)

    splits = (
        _split_by_lists(files, pairs, lists)
        if lists
        else _split_by_directories(files, pairs, parse_label)
    )
    cause = (
        "no list names it. Add it to one to use it."
        if lists
        else "its directory has no label files. Add them, empty for background images."
    )
    return Layout({name: create_source(members) for name, members in splits.items()}, cause)


def read_entries(members: Members, parse_label: LabelParser, problems: Problems) -> Iterator[Entry]:
    """Yield the entries of `members`, read by `parse_label`. Errors go to `problems`."""
    ids = _create_ids([pair.path for pair in members])
    for id, (pair, has_objects) in zip(ids, members.items(), strict=True):
        entry = Entry(id, pair.image, pair.label or pair.path, label_path=pair.label)
        try:
            if pair.label:
                _parse_unless_empty(entry, parse_label, problems)
            elif has_objects:
                raise UserError(f"{pair.image}: is listed with objects, but has no label file.")
            elif has_objects is not None:
                entry.objects = []
        except UserError as error:
            problems.skip(error, *pair)
        else:
            yield entry


def _parse_unless_empty(entry: Entry, parse_label: LabelParser, problems: Problems) -> None:
    try:
        parse_label(entry)
    except UserError:
        is_small = os.path.isfile(entry.origin) and os.path.getsize(entry.origin) < 1024
        if not is_small or read_bytes(entry.origin, 1).strip(b"\xef\xbb\xbf \t\r\n"):
            raise
        entry.objects = []
        problems.add_files("empty label file", [entry.origin], "its image is used as background.")


def _create_ids(paths: Sequence[str]) -> list[str]:
    """Return the file stems, or paths below the common directory if the stems are not unique."""
    ids = list(map(tree.get_stem, paths))
    if len(set(ids)) == len(ids):
        return ids
    # `os.path.commonpath` and `relpath` raise for paths on different Windows drives.
    components = [path.split(os.sep) for path in paths]
    depth = len(os.path.commonprefix(components))
    return ["/".join(parts[depth:]) for parts in components]


def _split_by_directories(
    files: Tree, pairs: Sequence[Pair], parse_label: LabelParser
) -> dict[str, Members | UserError]:
    groups = defaultdict(list)
    for pair in pairs:
        label_directory = pair.label and tree.get_directory(pair.label)
        groups[tree.get_directory(pair.path), label_directory].append(pair)
    directories = {d: files.get_parts(d) for key in groups for d in key if d}
    labelled = {directory for directory, label_directory in groups if label_directory}
    for key in _find_class_directories(files, groups, parse_label):
        for directory in filter(None, key):  # Its last name is no split, even if it is `test`.
            directories[directory] = (*files.get_mirror(directory)[:-1], "class")
    with_labels = [directories[d] for key in groups if key[1] for d in key if d]
    # A label directory such as `boxes` is no sibling of `train`, unless it names a split itself.
    with_labels = [p for p in with_labels if any(map(tree.is_split_name, p))]
    split_of = assign_directory_splits(
        directories.values(), [*with_labels, *(directories[d] for d in labelled)]
    )
    splits: dict[str, list[Pair]] = defaultdict(list)
    for (directory, label_directory), members in groups.items():
        parts = directories[directory]
        split = split_of[parts] or split_of[directories[label_directory or directory]]
        if split or directory in labelled or any(map(tree.IMAGE_DIRECTORY.fullmatch, parts)):
            splits[split or tree.WHOLE_DATASET] += members
    return {
        name: dict.fromkeys(sorted(members, key=lambda pair: pair.path))
        for name, members in splits.items()
    }


def _find_class_directories(
    files: Tree, groups: dict[tuple[str, str | None], list[Pair]], parse_label: LabelParser
) -> list[tuple[str, str | None]]:
    """Return the keys of `groups` that are named after their objects, if that is the convention."""

    def is_class_name(name: str, label: str) -> bool:
        entry = Entry("", label, label)
        with suppress(UserError):  # Reading the split reports it.
            parse_label(entry)
        return any(item.name.casefold() == name.casefold() for item in entry.objects or ())

    names = {key: mirror[-1] for key in groups if key[1] and (mirror := files.get_mirror(key[0]))}
    is_split = {key: bool(tree.find_split_in_name(name)) for key, name in names.items()}
    if len(set(is_split.values())) < 2:
        return []
    keys = [key for key, name in names.items() if is_class_name(name, str(groups[key][0].label))]
    return [] if all(is_split[key] for key in keys) else keys


def _split_by_lists(
    files: Tree, pairs: Sequence[Pair], lists: dict[str, list[str]]
) -> dict[str, Members | UserError]:
    by_path = {pair.path: pair for pair in pairs}
    # The index has the ambiguous images too, so that their lines resolve to no other file.
    indices = [
        PathIndex(files),
        PathIndex(files, (p.path for p in pairs if not p.image)),
    ]
    splits: dict[str, Members | UserError] = {}
    for name, paths in lists.items():
        members: Members = {}
        try:
            for path in paths:
                for match, has_objects in resolve_list(files, path, indices).items():
                    if pair := by_path.get(match):
                        members[pair] = members.get(pair) or has_objects
            splits[name] = members
        except UserError as error:
            splits[name] = error
    return splits
