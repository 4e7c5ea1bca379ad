"""What format detection needs to know about a format."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from mmap import ACCESS_READ, mmap

from keras_yolo.datasets.annotations import Layout
from keras_yolo.datasets.tree import Tree

type Content = bytes | mmap

_MIN_MAPPED_BYTES = 2**20


@dataclass(frozen=True)
class Reader:
    name: str
    suffix: str
    probe: Callable[[Content], bool]  # whether a file's bytes look like this format
    read: Callable[[Tree, Sequence[str]], Layout]  # from the dataset and its label files
    per_image: bool = False  # whether each image has a label file of its own name

    @property
    def labels_expected(self) -> str:
        if self.per_image:
            return f"{self.suffix} files named like the images, beside them or in labels/"
        return f"annotations in the {self.suffix} file"


def contains_all(content: Content, *keys: bytes) -> bool:
    """Return whether `content` contains all of `keys`."""
    return all(content.find(key) >= 0 for key in keys)


def starts_with(content: Content, prefix: bytes) -> bool:
    """Return whether `content` starts with `prefix`, after any byte-order mark and white space."""
    return content[:1024].lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(prefix)


def read_content(path: str) -> Content:
    """Return the bytes of `path` for probing, or none if unreadable. A large file is mapped."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > _MIN_MAPPED_BYTES:
                return mmap(file.fileno(), 0, access=ACCESS_READ)
            # Without NUL bytes UTF-16 is detected too, so that its parser can name the encoding.
            return file.read().replace(b"\0", b"")
    except OSError:
        return b""
