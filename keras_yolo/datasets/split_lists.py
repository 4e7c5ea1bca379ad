"""Text files that list the images of a split, as the VOC devkit and Darknet have them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from keras_yolo import scan
from keras_yolo.datasets import tree
from keras_yolo.datasets.problems import AMBIGUOUS, MISSING_IMAGE
from keras_yolo.datasets.references import PathIndex, find_outside_file, is_exact_match
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError
from keras_yolo.files import read_text

_CLASS_LIST_NAME = re.compile(r".+_(train|val|trainval|test)", re.IGNORECASE)
_FLAGGED_LINE = re.compile(r"(.*\S)\s+(-1|0|1)")
_OTHER_TASKS = ("segmentation", "layout", "action")


def find_split_lists(paths: Iterable[str]) -> dict[str, list[str]]:
    """Return the list files of each split among `paths`, which must not include label files."""
    plain, per_class, in_main, eval_lists = defaultdict(list), defaultdict(list), [], []
    for path in scan.filter_by_suffix(paths, ".txt"):
        name = tree.get_base_name(path)
        directory = tree.get_file_name(tree.get_directory(path)).lower()
        if (match := _CLASS_LIST_NAME.fullmatch(name)) and directory in ("main", "annotations"):
            per_class[match[1].lower()].append(path)
        elif directory == "main":
            in_main.append(path)
        elif tree.is_split_name(name) and directory not in _OTHER_TASKS:
            plain[tree.normalize_split_name(name)].append(path)
        elif name.lower() == tree.EVAL_SPLIT and directory not in _OTHER_TASKS:
            eval_lists.append(path)
    # VoTT writes a flagged list for each class and none for splits. A class may be named `train`.
    flagged = [path for path in in_main if _has_flags(_read_numbered_lines(path).values())]
    if all(tree.is_split_name(tree.get_base_name(path)) for path in flagged):
        flagged = []
    for path in in_main:
        if path not in flagged and (not flagged or _read_numbered_lines(path)):
            plain[tree.normalize_split_name(tree.get_base_name(path))].append(path)
    if eval_lists and "train" in plain:
        plain[tree.EVAL_SPLIT] += eval_lists
    return dict(plain or per_class)


def resolve_list(
    files: Tree, path: str, indices: Sequence[PathIndex], allow_outside: bool = False
) -> dict[str, bool | None]:
    """Find the files that a list names, and report the lines that name none.

    Args:
        files: The dataset.
        path: The list file.
        indices: Where to look, in order of preference.
        allow_outside: Whether a line may name an image outside the root.

    Returns:
        Each file, with whether the list flags it as showing an object, or None without flags.
    """
    lines = _read_numbered_lines(path)
    base = re.sub(r"(?i)[/\\]ImageSets([/\\]Main)?$", "", tree.get_directory(path))
    flags: dict[int, bool] = {}
    matches = _resolve_lines(lines, base, indices)
    if _has_flags(lines.values()) and not any(matches.values()):  # `scan 1` may be a file's name.
        for line_number, line in lines.items():
            if match := _FLAGGED_LINE.fullmatch(line):
                lines[line_number], flags[line_number] = match[1], match[2] != "-1"
        matches = _resolve_lines(lines, base, indices)
    if allow_outside:
        for line in lines.values():
            if not matches[line] and (outside := find_outside_file(files, line, base)):
                matches[line] = [outside]
    if lines and not any(matches.values()):
        # The file may be no list at all, so none of its content is shown.
        raise UserError(f"{path}: none of its {len(lines)} lines names an image. Correct the list.")
    exact = {
        paths[0] for line, paths in matches.items() if paths and is_exact_match(line, paths[0])
    }
    resolved = {}
    for line_number, line in lines.items():
        paths = matches[line]
        if len(paths) > 1:
            message = (
                f"{path}, line {line_number}: fits both {paths[0]} and {paths[1]}. "
                "Add its directory and extension."
            )
            files.problems.add(AMBIGUOUS, message, *paths)
        elif paths and (paths[0] not in exact or is_exact_match(line, paths[0])):
            resolved[paths[0]] = flags.get(line_number)
        else:
            message = f"{path}, line {line_number}: {files.quote(line, path)} was not found."
            files.problems.add(MISSING_IMAGE, f"{message} Add the image or remove the line.")
    return resolved


def _resolve_lines(
    lines: dict[int, str], base: str, indices: Sequence[PathIndex]
) -> dict[str, list[str]]:
    matches: dict[str, list[str]] = {line: [] for line in lines.values()}
    for index in indices:
        matches |= index.resolve([line for line, paths in matches.items() if not paths], base)
    return matches


def _read_numbered_lines(path: str) -> dict[int, str]:
    if not os.path.isfile(path):
        raise UserError(f"{path}: not a regular file. Replace it with a list of images.")
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return {line_number: line for line_number, line in lines if line}


def _has_flags(lines: Iterable[str]) -> bool:
    lines = list(lines)
    return bool(lines) and all(map(_FLAGGED_LINE.fullmatch, lines))
