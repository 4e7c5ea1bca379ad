"""Deciding which names denote a split. `train` beside `bus` and `car` is a class."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from keras_yolo.datasets import tree

_GENERIC_WORD = re.compile(r"\d*|(data)?(set)?|split|list|instances|coco|createml|obj|yolo|voc")


def select_split_names(siblings: Collection[str]) -> dict[str, str]:
    """Return the split of each name among `siblings` that denotes one."""
    splits = {name: split for name in siblings if (split := tree.find_split_in_name(name))}
    if "train" in splits.values():
        splits = dict.fromkeys(filter(tree.is_eval_name, siblings), tree.EVAL_SPLIT) | splits
    if len(splits) == len(siblings):
        return splits
    splits_by_qualifier = defaultdict(set)
    for name, split in splits.items():
        splits_by_qualifier[_get_qualifier(name)].add(split)
    # `cats_train` is a split beside `cats_val`; `train_station` has no such counterpart.
    splits = {
        name: split
        for name, split in splits.items()
        if not _get_qualifier(name) or len(splits_by_qualifier[_get_qualifier(name)]) > 1
    }
    return {} if set(splits.values()) == {"train"} else splits


def assign_directory_splits(
    directories: Iterable[tuple[str, ...]], labelled: Iterable[tuple[str, ...]]
) -> dict[tuple[str, ...], str | None]:
    """Return the split that each directory's path denotes, or None.

    Args:
        directories: Paths below the root, as components.
        labelled: Those that hold labelled images. The others are no evidence against a split.
    """
    labelled = set(labelled)
    directories = labelled.union(directories)
    children = defaultdict(set)
    for directory in directories:
        parts = tree.strip_roles(directory)
        for depth, name in enumerate(parts):
            if directory in labelled or tree.find_split_in_name(name):
                children[parts[:depth]].add(name)
    selected = {parent: select_split_names(names) for parent, names in children.items()}

    def find_split(parts: tuple[str, ...]) -> str | None:
        splits = {
            name: split
            for depth, name in enumerate(parts)
            if (split := selected.get(parts[:depth], {}).get(name))
        }
        # The outermost plain name wins, as in `val/train`; otherwise the innermost compound one.
        ranked = [*filter(tree.is_split_name, splits), *reversed(splits)]
        return splits[ranked[0]] if ranked else None

    return {directory: find_split(tree.strip_roles(directory)) for directory in directories}


def _get_qualifier(name: str) -> tuple[str, ...]:
    return tuple(
        word
        for word in tree.split_words(name)
        if not (tree.is_split_name(word) or tree.is_eval_name(word))
        and not (tree.is_role_name(word) or _GENERIC_WORD.fullmatch(word))
    )
