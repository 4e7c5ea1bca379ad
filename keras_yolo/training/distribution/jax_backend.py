"""JAX's first device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from keras_yolo.input_size import InputSize
from keras_yolo.training.data.device_images import DeviceImages, Geometry, render_canvases
from keras_yolo.training.data.pipeline import Pipeline
from keras_yolo.training.distribution.base import Distribution, select_gpu_policy

_MAX_MEMORY_FRACTION_FOR_IMAGES = 0.6


class JaxDistribution(Distribution):
    @classmethod
    def detect(cls) -> Self:
        device = jax.devices()[0]
        if device.platform != "gpu":
            return cls(f"{device.platform.upper()}, JAX", "float32", device.platform != "cpu")
        major_version = str(getattr(device, "compute_capability", "")).partition(".")[0]
        policy = select_gpu_policy([int(major_version) if major_version.isdigit() else 0])
        memory_bytes = (device.memory_stats() or {}).get("bytes_limit", 0)
        description = f"GPU ({device.device_kind}), JAX"
        return cls(description, policy, is_accelerator=True, memory_bytes=memory_bytes)

    def upload_images(self, pipeline: Pipeline) -> None:
        loader = pipeline.loader
        if loader.total_bytes < _MAX_MEMORY_FRACTION_FOR_IMAGES * self.memory_bytes:
            pipeline.device_images = JaxImages(loader.load_image, loader.sizes)

    @contextmanager
    def translate_errors(self, pipeline: Pipeline) -> Iterator[None]:
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError from error


class JaxImages(DeviceImages):
    def render(self, geometry: Geometry, size: InputSize) -> jax.Array:
        return _render(self._pages, geometry, size)

    def _upload_pages(self, pages: Iterator[np.ndarray], shape: tuple[int, int, int]) -> jax.Array:
        stacked = jnp.zeros(shape, jnp.uint8)
        for index, page in enumerate(pages):
            stacked = _write_page(stacked, page, index)
        return stacked


@partial(jax.jit, donate_argnums=0)
def _write_page(pages: jax.Array, page: jax.Array, index: int) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(pages, page, index, 0)


@partial(jax.jit, static_argnums=2)
def _render(pages: jax.Array, geometry: Geometry, size: InputSize) -> jax.Array:
    def gather_pixels(page: jax.Array, offset: jax.Array) -> jax.Array:
        return pages.at[page, offset].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return render_canvases(gather_pixels, geometry, size)
