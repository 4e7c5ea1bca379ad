"""YOLO's text labels, with a `classes.txt` or Darknet's `obj.names`. See also `yolo_yaml`."""

import os
import re
from collections.abc import Sequence

from keras_yolo import scan
from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import Layout
from keras_yolo.datasets.formats import per_image
from keras_yolo.datasets.formats.reader import Content
from keras_yolo.datasets.formats.yolo_rows import RowParser
from keras_yolo.datasets.pairing import pair_files
from keras_yolo.datasets.references import PathIndex
from keras_yolo.datasets.split_lists import find_split_lists
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError
from keras_yolo.files import read_lines, read_text
from keras_yolo.records import clean_name

FORMAT = "YOLO txt"
_NAME_FILES = ("classes.txt", "_classes.txt", "_darknet.labels", "labels.txt")
RESERVED_NAME = re.compile(f"_?classes|labels|readme|license|{tree.SPLIT_NAME.pattern}", re.I)
_ROW = re.compile(rb"[\xef\xbb\xbf\xff\xfe\s]*\d[\d.]*([ \t,;]+[-+\d.][-+\d.,eE]*+){4}")
_CONTENT_HASH = re.compile(r"[0-9a-f]{30}")


def probe(content: Content) -> bool:
    """Return whether `content` looks like a YOLO label file."""
    return bool(_ROW.match(content[:1024]))


def is_reserved_name(path: str) -> bool:
    """Return whether `path` is named like a list or a note, so only its content decides."""
    return bool(RESERVED_NAME.fullmatch(tree.get_base_name(path)))


def read(files: Tree, labels: Sequence[str], parser: RowParser | None = None) -> Layout:
    """Read `labels` among `files`. Without `parser`, one of `files` must list the class names."""
    label_set = set(labels)
    others = [path for path in files.files if path not in label_set]
    parser = parser or RowParser(files, labels, _find_class_names(files, others))
    lists = _find_darknet_lists(files, others) or find_split_lists(others)
    pairs = pair_files(files, files.images, labels)
    return per_image.build_layout(files, pairs, lists, parser, parser.class_names)


def _find_class_names(files: Tree, paths: Sequence[str]) -> list[str]:
    name_files = [path for path in paths if tree.get_file_name(path).lower() in _NAME_FILES]
    name_files += scan.filter_by_suffix(paths, ".names")
    lists = {path: _read_class_names(files, path) for path in name_files}
    if not any(lists.values()):
        raise UserError(
            f"{files.root}: found YOLO label files but no class names. Add a classes.txt with one "
            "name on each line, in the order of the class indices, or pass the data.yaml."
        )
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise UserError(f"{path} and {longest} number the classes differently. Keep one.")
    return lists[longest]


def _read_class_names(files: Tree, path: str) -> list[str]:
    # Class names are printed. A copy made of links, or a content-addressed cache, is legitimate.
    target = os.path.basename(os.path.realpath(path))
    is_link_farm = target == os.path.basename(path) or _CONTENT_HASH.search(target)
    if files.is_foreign(path) and not is_link_farm:
        raise UserError(f"{path}: links to another file outside the dataset. Replace it by a copy.")
    names = list(map(clean_name, read_text(path).splitlines()))
    if len(names) % 2 == 0 and not any(names[1::2]):  # Every line ending is doubled.
        names = names[::2]
    while names and not names[-1]:
        names.pop()
    if "" in names:
        raise UserError(
            f"{path}, line {names.index('') + 1}: is blank, so the indices of the later classes "
            "are ambiguous. Delete the line, or write a name there if the labels count it."
        )
    return names


def _find_darknet_lists(files: Tree, paths: Sequence[str]) -> dict[str, list[str]]:
    """Return the lists that an `obj.data` names, relative to Darknet's working directory."""
    lists = {}
    index = PathIndex(files, scan.filter_by_suffix(paths, ".txt"))
    for path in scan.filter_by_suffix(paths, ".data")[:1]:
        for key, _, value in (line.partition("=") for line in read_lines(path)):
            if split := tree.find_split_in_name(key.strip()):
                [matches] = index.resolve([value.strip()], tree.get_directory(path)).values()
                if len(matches) == 1:
                    lists[split] = matches
    return lists
