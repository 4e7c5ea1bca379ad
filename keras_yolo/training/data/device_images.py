"""The training images in an accelerator's memory, where the augmented batches are rendered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo import parallel
from keras_yolo.input_size import InputSize
from keras_yolo.training.data.augmentation import Layout

# Images are packed into pages, so that both parts of a pixel's address fit in int32.
_PAGE_PIXELS = 2**25


class Geometry(NamedTuple):
    """A `Layout` with the addresses of its images instead of their indices."""

    addresses: Tensor  # (batch, 4, 4) int32: page, offset, width and height
    centers: Tensor
    origins: Tensor
    scales: Tensor


class DeviceImages(ABC):
    """All images of a split on the device. A backend's subclass uploads and compiles.

    Rendering is compiled apart from the train step, whose shapes are thus those of a batch only.

    Args:
        load_image: Returns the uint8 image with an index.
        sizes: The width and height of each image.
    """

    def __init__(
        self, load_image: Callable[[int], np.ndarray], sizes: Sequence[tuple[int, int]]
    ) -> None:
        areas = [width * height for width, height in sizes]
        page_pixels = min(_PAGE_PIXELS, sum(areas))
        starts, page, offset = [], 0, 0
        for area in areas:
            if offset + area > page_pixels:
                page, offset = page + 1, 0
            starts.append((page, offset))
            offset += area
        self._addresses = np.column_stack([starts, sizes]).astype(np.int32)

        def load_page(page: int) -> np.ndarray:
            pixels = np.zeros((page_pixels, 3), np.uint8)
            for index in np.flatnonzero(self._addresses[:, 0] == page).tolist():
                start = starts[index][1]
                pixels[start : start + areas[index]] = load_image(index).reshape(-1, 3)
            return pixels

        thread_count = parallel.count_usable_cores(max_count=16)
        with ThreadPoolExecutor(thread_count) as executor:
            pages = executor.map(load_page, range(page + 1), buffersize=thread_count + 1)
            self._pages = self._upload_pages(pages, (page + 1, page_pixels, 3))

    def resolve_layout(self, layout: Layout) -> Geometry:
        """Return the arrays that `render` needs for `layout`, computed on the host."""
        positions = (x.astype(np.float32) for x in (layout.centers, layout.origins, layout.scales))
        return Geometry(self._addresses[layout.image_indices], *positions)

    @abstractmethod
    def render(self, geometry: Geometry, size: InputSize) -> Tensor:
        """Return the (batch, *`size`, 3) uint8 canvases of `geometry`, on the device."""

    @abstractmethod
    def _upload_pages(self, pages: Iterator[np.ndarray], shape: tuple[int, int, int]) -> Tensor:
        """Return `pages` as one device tensor of `shape`."""


def render_canvases(
    gather_pixels: Callable[[Tensor, Tensor], Tensor], geometry: Geometry, size: InputSize
) -> Tensor:
    """As `augmentation.render_layout`, without its antialiasing of strongly reduced images.

    Args:
        gather_pixels: Returns the RGB values at pages and offsets; `keras.ops` has no such gather.
        geometry: The geometry of the batch.
        size: The height and width of the canvases.
    """
    # Every intermediate has the shape (batch, height, width), so XLA fuses them all.
    y, x = ((ops.arange(length, dtype="float32") + 0.5) / length for length in size)
    x, y = x[None, None, :], y[None, :, None]
    centers = geometry.centers[..., None, None]
    is_right, is_bottom = x > centers[:, 0], y > centers[:, 1]

    def select_by_tile(values: Tensor) -> Tensor:
        values = values[..., None, None]
        top = ops.where(is_right, values[:, 1], values[:, 0])
        return ops.where(is_bottom, ops.where(is_right, values[:, 3], values[:, 2]), top)

    page, offset, width, height = (select_by_tile(geometry.addresses[..., n]) for n in range(4))

    def find_neighbors(axis: int, canvas: Tensor, length: Tensor) -> Iterator[tuple]:
        origin, scale = (select_by_tile(v[..., axis]) for v in (geometry.origins, geometry.scales))
        source = (origin + scale * canvas) * ops.cast(length, "float32") - 0.5
        before = ops.floor(source)
        for position in (before, before + 1):
            index = ops.cast(position, "int32")
            clipped = ops.minimum(ops.maximum(index, 0), length - 1)
            yield clipped, ops.where(ops.equal(index, clipped), 1 - ops.abs(source - position), 0.0)

    columns = list(find_neighbors(0, x, width))
    total = sum(
        ops.cast(gather_pixels(page, offset + row * width + column), "float32")
        * (row_weight * column_weight)[..., None]
        for row, row_weight in find_neighbors(1, y, height)
        for column, column_weight in columns
    )
    return ops.cast(total + 0.5, "uint8")
