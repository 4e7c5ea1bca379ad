"""Decoded images, cached on disk so that large files and slow drives are read only once."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable

import numpy as np

MAX_BYTES = 8 * 2**30


class PixelCache:
    """A thread-safe cache in an unnamed temporary file, which no crash can leave behind.

    Args:
        load_image: Returns the uint8 image with an index. Once the cache or the disk is full, it
            is called for every read of an image that is not cached.
        list_related_indices: Returns an index and those that share its source, in loading order.
    """

    def __init__(
        self,
        load_image: Callable[[int], np.ndarray],
        list_related_indices: Callable[[int], Iterable[int]] = lambda index: [index],
    ) -> None:
        self._load_image, self._list_related_indices = load_image, list_related_indices
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # At exit, a prefetching thread may still be reading.
        weakref.finalize(self, self._file.close).atexit = False
        self._capacity_bytes = min(MAX_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)
        self._entries: dict[int, tuple[int, tuple[int, ...]]] = {}  # index: (offset, shape)
        self._used_bytes, self._is_full = 0, False
        self._lock = threading.Lock()

    def __getitem__(self, index: int) -> np.ndarray:
        if entry := self._entries.get(index):
            offset, shape = entry
            image = np.empty(shape, np.uint8)
            with self._lock:
                self._file.seek(offset)
                self._file.readinto(image.data)
            return image
        for related in self._list_related_indices(index):
            if related == index:
                image = self._load_and_store_image(index)
            elif not self._is_full and related not in self._entries:
                self._load_and_store_image(related)
        return image

    def _load_and_store_image(self, index: int) -> np.ndarray:
        image = self._load_image(index)
        with self._lock:
            self._is_full = self._used_bytes + image.nbytes > self._capacity_bytes
            if not self._is_full and index not in self._entries:
                self._store_image(index, image)
        return image

    def _store_image(self, index: int, image: np.ndarray) -> None:
        self._file.seek(self._used_bytes)
        try:
            written_bytes = self._file.write(image.data)
        except OSError:
            written_bytes = 0
        if written_bytes == image.nbytes:
            self._entries[index] = (self._used_bytes, image.shape)
            self._used_bytes += written_bytes
        else:  # The disk is full.
            self._capacity_bytes = 0
