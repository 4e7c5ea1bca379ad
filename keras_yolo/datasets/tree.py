"""The files under a dataset's root, and what the names of files and directories mean."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import groupby

from keras_yolo import images, scan
from keras_yolo.datasets.problems import Problems

WHOLE_DATASET = "all"  # the split of images that no directory or list assigns
SPLIT_NAME = re.compile(r"(train(?:ing)?|val(?:id|idation)?|test(?:ing)?|trainval)(?:\d{4})?")
# Beside `train`, this split is the validation split unless there is a `val` too.
EVAL_SPLIT = "eval"
IMAGE_DIRECTORY = re.compile(r"(jpe?g|png)?_?(images?|imgs?|photos?|pictures?|pics)|jpe?gs?", re.I)
LABEL_DIRECTORY = re.compile(r"labels?|annotations?|annots?|anns?|annos?|xmls?|txts?|jsons?", re.I)
_LABEL_SUFFIXES = (".xml", ".txt", ".json")


class Tree:
    """The files of one dataset, listed once.

    Args:
        root: The absolute path of its directory.
        problems: Receives the files that are left out.
        is_partial: Whether the user selected one label file of the directory.
    """

    def __init__(self, root: str, problems: Problems, is_partial: bool = False) -> None:
        self.root = root
        self.is_partial = is_partial
        self.problems = problems
        self._prefix = os.path.join(root, "")
        self._real_prefix = os.path.join(os.path.realpath(root), "")
        self.files = scan.walk(root, self._report_exclusion)
        self.images = scan.filter_images(self.files)

    @cached_property
    def images_by_directory(self) -> dict[str, list[str]]:
        return group_by_directory(self.images)

    @cached_property
    def image_keys(self) -> set[str]:
        return set(map(get_match_key, self.images))

    def contains(self, path: str) -> bool:
        """Return whether the absolute `path` is the root or under it."""
        return path.startswith(self._prefix) or path == self.root

    def is_foreign(self, path: str) -> bool:
        """Return whether `path` is outside the root, or is a symbolic link to such a file."""
        return not os.path.realpath(path).startswith(self._real_prefix)

    def quote(self, text: str, path: str) -> str:
        """Format `text` from the file `path` for a message, unless that file is foreign."""
        return "its content" if self.is_foreign(path) else repr(text[:120])

    def get_parts(self, path: str) -> tuple[str, ...]:
        """Return the components of `path` below the root, or all of them if it is outside."""
        relative = "" if path == self.root else path.removeprefix(self._prefix)
        return tuple(filter(None, relative.split(os.sep)))

    def get_mirror(self, directory: str) -> tuple[str, ...]:
        """Return a key for `directory` that is equal for `images/train` and `labels/train`."""
        return strip_roles(self.get_parts(directory))

    def _report_exclusion(self, path: str, cause: str) -> None:
        try:
            is_relevant = bool(
                scan.filter_images(os.listdir(path) if os.path.isdir(path) else [path])
            )
        except OSError:
            is_relevant = True
        if is_relevant or scan.get_suffix(path) in _LABEL_SUFFIXES:
            self.problems.add("not scanned", f"{path}: {cause}, so it is not read.", path)


def normalize_split_name(name: str) -> str:
    """Map a `name` such as `val`, `Valid`, `validation` or `val2017` to its standard form."""
    match = SPLIT_NAME.fullmatch(name.lower())
    if not match:
        return name.lower()
    return "val" if match[1].startswith("val") else match[1].removesuffix("ing")


def split_words(name: str) -> list[str]:
    """Split `name` into lowercase words."""
    return re.split(r"[-_. ]", name.lower().replace("train_val", "trainval"))


def find_split_in_name(name: str) -> str | None:
    """Return the split in a `name` such as `valid`, `train_images` or `instances_val2017`."""
    return next(
        (normalize_split_name(w) for w in split_words(name) if SPLIT_NAME.fullmatch(w)), None
    )


def is_split_name(name: str) -> bool:
    """Return whether the whole `name` denotes a split."""
    return bool(SPLIT_NAME.fullmatch(name.lower()))


def is_eval_name(name: str) -> bool:
    """Return whether `name` is one such as `eval`, `Evaluation` or `instances_eval`."""
    return not {EVAL_SPLIT, "evaluation"}.isdisjoint(split_words(name))


@lru_cache(maxsize=4096)
def is_role_name(name: str) -> bool:
    """Return whether a directory `name` only states that it holds images or labels."""
    return bool(IMAGE_DIRECTORY.fullmatch(name) or LABEL_DIRECTORY.fullmatch(name))


def strip_roles(parts: Iterable[str]) -> tuple[str, ...]:
    """Return the normalized path `parts` for which `is_role_name` is false."""
    return tuple(normalize(part) for part in parts if not is_role_name(part))


def normalize(name: str) -> str:
    """Compose the accents in `name`, which macOS stores decomposed."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def get_directory(path: str) -> str:
    """`os.path.dirname` for a normalized absolute `path`, at a fraction of its cost."""
    return path.rpartition(os.sep)[0] or os.sep


def get_file_name(path: str) -> str:
    """Return the last component of `path`, normalized."""
    return normalize(path.rpartition(os.sep)[2])


def get_base_name(path: str) -> str:
    """Return the file name of `path` without its last suffix."""
    return normalize(path.rpartition(os.sep)[2].rpartition(".")[0])


def get_match_key(path: str) -> str:
    """Return a key for `path` that is equal for label files and images that could be a pair."""
    key = get_base_name(path).casefold()
    while (dot := key.rfind(".")) > 0 and key[dot:] in images.SUFFIXES:
        key = key[:dot]
    return key


def get_stem(path: str) -> str:
    """Return `a` for a `path` that ends in `a.jpg`, `a.xml`, `a.jpg.xml` or `a`."""
    name = os.path.basename(path)
    for suffixes in (_LABEL_SUFFIXES, images.SUFFIXES):
        base, dot, suffix = name.rpartition(".")
        if (dot + suffix).lower() in suffixes:
            name = base
    return normalize(name)


def group_by_directory(paths: Iterable[str]) -> dict[str, list[str]]:
    """Group `paths` by their parent directory."""
    groups: dict[str, list[str]] = {}
    for directory, members in groupby(paths, lambda path: path.rpartition(os.sep)[0]):
        groups.setdefault(directory or os.sep, []).extend(members)
    return groups
