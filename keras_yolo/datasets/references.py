"""Resolving the image paths that documents and lists state, whichever computer wrote them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from keras_yolo import images
from keras_yolo.datasets import tree
from keras_yolo.datasets.tree import Tree

type Parts = tuple[str, ...]

_ABSOLUTE = re.compile(r"/|~|[A-Za-z][\w+.-]*:/|\.\./")
# Directories that tools add, and that do not identify a source of images.
_GENERIC_DIRECTORY = re.compile(r"\.\.|data|obj|obj_\w+_data|default")


class _Location(NamedTuple):
    """Where a stated directory is, and the prefixes in which the two paths differ."""

    directories: list[str]
    removed: Parts = ()
    added_count: int = 0
    is_absolute: bool = False


class PathIndex:
    """Finds files by reference.

    All references that share a directory resolve to the same directories, and all that share a
    prefix are relocated alike. So a missing file is never replaced by another of the same name.
    """

    def __init__(self, files: Tree, paths: Iterable[str] | None = None) -> None:
        """Index `paths`, which default to the images of `files`."""
        self._files = files
        self._by_directory = (
            files.images_by_directory if paths is None else tree.group_by_directory(paths)
        )
        self._names: dict[str, dict[str, list[str]]] = {}  # built for each directory on first use
        self._directories_by_name: dict[str, list[str]] | None = None
        self._by_mirror: dict[Parts, list[str]] = defaultdict(list)
        self._by_tail: dict[Parts, list[str]] = defaultdict(list)
        for directory in self._by_directory:
            parts = _fold(files.get_parts(directory))
            self._by_mirror[tree.strip_roles(parts)].append(directory)
            for start in range(len(parts)):
                self._by_tail[parts[start:]].append(directory)

    def resolve(
        self, references: Iterable[str], base: str, accept: Callable[[str], bool] = bool
    ) -> dict[str, list[str]]:
        """Return the files that fit each reference: none, one, or several if it is ambiguous.

        Args:
            references: Paths as written, with either separator and with or without an extension.
            base: The directory of the file that states them.
            accept: Whether a directory may be used when the references do not name it.
        """
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for reference in references:
            directory, separator, name = reference.replace("\\", "/").rpartition("/")
            groups[directory + separator][reference] = tree.normalize(name)
        variants = {stated: _expand(names.values()) for stated, names in groups.items()}
        locations = {s: self._locate(s, names, base, accept) for s, names in variants.items()}
        _drop_inconsistent_locations(locations.values())
        matches = {}
        for stated, names in groups.items():
            exact = os.path.normpath(os.path.join(base, stated))
            by_name: dict[str, list[str]] = defaultdict(list)
            for directory in locations[stated].directories:
                for name in self._get_names(directory).keys() & variants[stated]:
                    by_name[name] += self._get_names(directory)[name]
            for reference, name in names.items():
                paths = by_name.get(name) or by_name.get(_strip_image_suffix(name), [])
                matches[reference] = paths if len(paths) < 2 else _narrow(paths, name, exact)
        return matches

    def _locate(
        self, stated: str, names: set[str], base: str, accept: Callable[[str], bool]
    ) -> _Location:
        parts = _fold(part for part in stated.split("/") if part not in ("", "."))
        is_absolute = bool(_ABSOLUTE.match(stated))
        # A bare `images/` does not identify a directory; `cam1/` and `train/` do.
        is_specific = bool(_strip_generic(parts) or _get_splits(parts))
        for start in (base, self._files.root) if parts else (base,):
            path = os.path.normpath(os.path.join(start, stated))
            if not self._files.contains(path):
                continue
            if path in self._by_directory and parts and self._holds(path, names):
                return _Location([path], is_absolute=is_absolute)
            mirrored = self._by_mirror.get(tree.strip_roles(_fold(self._files.get_parts(path))), [])
            holders = [directory for directory in mirrored if self._holds(directory, names)]
            if holders or (is_specific and (mirrored or os.path.isdir(path))):
                return _Location(holders, is_absolute=is_absolute)
        return self._locate_moved(parts, is_absolute, names, base, accept)

    def _locate_moved(
        self,
        parts: Parts,
        is_absolute: bool,
        names: set[str],
        base: str,
        accept: Callable[[str], bool],
    ) -> _Location:
        """Find the directories that share the longest tail with `parts` and agree with it."""
        base_parts = _fold(self._files.get_parts(base))
        for start in range(len(parts) + 1):
            head, tail = parts[:start], parts[start:]
            candidates = self._by_tail.get(tail, []) if tail else self._find_holders(names)
            if not _strip_generic(tail):
                candidates = [d for d in candidates if self._holds(d, names) and accept(d)]
            ranks = {}
            for directory in candidates:
                own = _fold(self._files.get_parts(directory))
                own_head = own[: len(own) - len(tail)]
                shared_count = len(os.path.commonprefix([own_head, base_parts]))
                added = own_head[shared_count:]
                # Each path may name something that the other lacks, as `cam1` and `cam2` do. That
                # is expected only of another computer's path, and needs a single candidate.
                differs = _strip_generic(added) and _strip_generic(head + base_parts[shared_count:])
                alternatives = candidates if _strip_generic(tail) else self._by_directory
                if differs and not (is_absolute and len(alternatives) == 1):
                    continue
                if not _contradicts(_get_splits(parts), _get_splits(own)):
                    has_role = any(map(tree.IMAGE_DIRECTORY.fullmatch, own))
                    ranks[directory] = (shared_count, has_role, -len(tree.strip_roles(added)))
            if ranks:
                best = max(ranks.values())
                directories = [directory for directory, rank in ranks.items() if rank == best]
                return _Location(directories, tree.strip_roles(head), -best[2], is_absolute)
        return _Location([])

    def _holds(self, directory: str, names: set[str]) -> bool:
        return not self._get_names(directory).keys().isdisjoint(names)

    def _find_holders(self, names: set[str]) -> list[str]:
        if self._directories_by_name is None:
            self._directories_by_name = defaultdict(list)
            for directory in self._by_directory:
                for name in self._get_names(directory):
                    self._directories_by_name[name].append(directory)
        return sorted({d for name in names for d in self._directories_by_name.get(name, ())})

    def _get_names(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._names:
            names = self._names[directory] = {}
            for path in self._by_directory[directory]:
                names.setdefault(tree.get_file_name(path), []).append(path)
                names.setdefault(tree.get_base_name(path), []).append(path)
        return self._names[directory]


def find_outside_file(files: Tree, reference: str, base: str) -> str | None:
    """Return the image outside `files` that `reference` names from `base`, and report it."""
    path = os.path.normpath(os.path.join(base, reference.replace("\\", "/")))
    if files.contains(path) or _strip_image_suffix(path) == path or not os.path.isfile(path):
        return None
    report_outside_files(files, [path])
    return path


def report_outside_files(files: Tree, paths: Iterable[str]) -> None:
    """Report that `paths` are used although they are outside the root of `files`."""
    cause = "used, but not under the dataset's root. Copy it there, or correct the path."
    files.problems.add_files("outside the dataset", paths, cause)


def is_exact_match(reference: str, path: str) -> bool:
    """Return whether `reference` states the file name of `path`, with its extension."""
    return tree.normalize(reference.replace("\\", "/").rpartition("/")[2]) == tree.get_file_name(
        path
    )


def _drop_inconsistent_locations(locations: Collection[_Location]) -> None:
    """If `a/cam1` is `cam1`, then `a/cam2` can only be `cam2`: clear any other location of it."""
    min_added_counts: dict[tuple[bool, Parts], int] = {}
    for location in locations:
        if location.directories:
            key = location.is_absolute, location.removed
            min_added_counts[key] = min(location.added_count, min_added_counts.get(key, 2**31))
    for directories, removed, added_count, is_absolute in locations:
        has_shorter = any(
            (is_absolute, removed[:n]) in min_added_counts for n in range(len(removed))
        )
        if has_shorter or added_count > min_added_counts.get((is_absolute, removed), 0):
            directories.clear()


def _narrow(paths: list[str], name: str, exact_directory: str) -> list[str]:
    paths = [path for path in paths if tree.get_file_name(path) == name] or paths
    return [path for path in paths if tree.get_directory(path) == exact_directory] or paths


def _strip_image_suffix(name: str) -> str:
    base, dot, suffix = name.rpartition(".")
    return base if (dot + suffix).lower() in images.SUFFIXES else name


def _expand(names: Iterable[str]) -> set[str]:
    """Add the names without extension, which find an image that was converted."""
    return {variant for name in names for variant in (name, _strip_image_suffix(name))}


def _fold(parts: Iterable[str]) -> Parts:
    return tuple(tree.normalize(part).casefold() for part in parts)


def _strip_generic(parts: Parts) -> Parts:
    return tuple(
        part
        for part in tree.strip_roles(parts)
        if not (tree.is_split_name(part) or _GENERIC_DIRECTORY.fullmatch(part))
    )


def _get_splits(parts: Parts) -> set[str]:
    names = (part.removeprefix("obj_").removesuffix("_data") for part in parts)  # CVAT's YOLO
    return {tree.normalize_split_name(name) for name in names if tree.is_split_name(name)}


def _contradicts(first: set[str], second: set[str]) -> bool:
    return bool(first and second and first.isdisjoint(second))
