"""Listing the files under a directory, and selecting them by suffix."""

import os
from collections.abc import Callable, Iterable
from operator import attrgetter

from keras_yolo import images
from keras_yolo.errors import format_cause

# The VOC devkit stores masks under the names of its images.
_MASK_DIRECTORIES = ("SegmentationClass", "SegmentationObject")


def walk(root: str, on_exclude: Callable[[str, str], None] = lambda path, cause: None) -> list[str]:
    """List the files under a directory, in a stable order, following symbolic links.

    Args:
        root: The directory to list.
        on_exclude: Called with the path and the cause for each file or directory that is left out,
            except for the metadata that macOS adds to archives.

    Returns:
        The paths, each starting with `root`.
    """
    paths: list[str] = []
    visited: dict[str, str] = {}
    pending = [root]
    while pending:
        directory = pending.pop()
        first_path = visited.setdefault(os.path.realpath(directory), directory)
        if first_path != directory:  # Links can form a cycle.
            on_exclude(directory, f"is the same directory as {first_path}")
            continue
        try:
            with os.scandir(directory) as iterator:
                entries = sorted(iterator, key=attrgetter("name"))
        except OSError as error:
            on_exclude(directory, f"cannot be listed ({format_cause(error)})")
            continue
        subdirectories = []
        for entry in entries:
            if entry.name[0] == "." or entry.name == "__MACOSX":
                if not entry.name.startswith(("._", "__")):
                    on_exclude(entry.path, "is hidden")
            elif (
                entry.is_file(follow_symlinks=False)
                or os.path.isfile(entry.path)
                or not os.path.exists(entry.path)
            ):
                paths.append(entry.path)
            elif not entry.is_dir():
                on_exclude(entry.path, "is not a regular file")
            elif entry.name in _MASK_DIRECTORIES:
                on_exclude(entry.path, "holds segmentation masks")
            else:
                subdirectories.append(entry.path)
        pending += reversed(subdirectories)
    return paths


def get_suffix(path: str) -> str:
    """Return the last suffix of `path`, in lowercase."""
    return os.path.splitext(path)[1].lower()


def filter_by_suffix(files: Iterable[str], *suffixes: str) -> list[str]:
    """Return the `files` that end in one of the lowercase `suffixes`, ignoring case."""
    return [path for path in files if path.lower().endswith(suffixes)]


def filter_images(files: Iterable[str]) -> list[str]:
    """Return the `files` that have an image suffix."""
    return [path for path in files if path[path.rfind(".") :].lower() in images.SUFFIXES]
