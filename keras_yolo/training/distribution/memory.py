"""Host memory in CPU training. Without an estimate, the kernel would kill a run that exceeds it."""

import ctypes
import math
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

# The peak resident memory is about the sum of these three parts; see docs/training.md.
_RUNTIME_BYTES = 1.5e9
_BYTES_PER_WEIGHT = 28
_BYTES_PER_ACTIVATION = 10
_USABLE_FRACTION = 0.9
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class MemoryEstimate:
    """A step of n images needs `fixed_bytes + n * image_bytes`."""

    fixed_bytes: float
    image_bytes: float


def estimate_memory(network: keras.Model) -> MemoryEstimate:
    """Return the peak memory of training the functional model `network` on a CPU."""
    # `layer.output` is that of a layer's first call, which may have been at another input size.
    activation_counts: list[int] = []

    def call_layer(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        outputs = layer(*args, **kwargs)
        activation_counts.extend(math.prod(x.shape[1:]) for x in keras.tree.flatten(outputs))
        return outputs

    keras.models.clone_model(network, clone_function=lambda layer: layer, call_function=call_layer)
    return MemoryEstimate(
        _RUNTIME_BYTES + _BYTES_PER_WEIGHT * network.count_params(),
        _BYTES_PER_ACTIVATION * sum(activation_counts),
    )


def get_usable_memory() -> float:
    """Return the bytes that training may use: most of the machine's or the container's memory."""
    import psutil

    limits = [path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.exists()]
    total_bytes = min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])
    return _USABLE_FRACTION * total_bytes


def configure_allocator() -> None:
    """Keep freed memory. glibc returns large blocks at once, so each step would fault them in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 256 * 2**20)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(arena_max, 1)
