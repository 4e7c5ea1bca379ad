"""Starting TensorFlow and Keras quietly, and diagnosing a process in which they cannot run."""

import ctypes
import os
import re
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from keras_yolo.console import suppress_stderr
from keras_yolo.errors import UserError

if TYPE_CHECKING:
    import tensorflow as tf

_CUDA_ERROR_NO_DEVICE = 100
_has_inherited_runtime = False


def import_keras() -> None:
    """Import Keras and its backend without their log messages."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with suppress_stderr():
        import keras

        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            tf.get_logger().setLevel("ERROR")
            tf.config.list_physical_devices()  # The first call logs from C++.


def enable_onednn() -> None:
    """Make TensorFlow use oneDNN on AVX2 too, unless it is already imported.

    Batches run faster, but see `get_min_batch_size`. The setting affects every model in the
    process, so only a process that does nothing but train calls this.
    """
    if "avx2" in read_cpu_flags() and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def get_min_batch_size() -> int:
    """Return the size to which a batch is padded: 2 with oneDNN but without AVX-512, and else 1.

    For one image, TensorFlow passes oneDNN a kernel layout that needs AVX-512 to run optimized.
    Without it, one image takes hundreds of times as long as two.
    """
    flags = read_cpu_flags()
    lacks_avx512 = "avx2" in flags and "avx512f" not in flags
    return 2 if lacks_avx512 and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" else 1


@cache
def read_cpu_flags() -> frozenset[str]:
    """Return the words of Linux's CPU description, such as "avx2". It is empty elsewhere."""
    path = Path("/proc/cpuinfo")
    return frozenset(path.read_text().split() if path.exists() else ())


def disable_memory_pool() -> None:
    """Make TensorFlow return freed memory to the system, if it has not yet run an op.

    With oneDNN it otherwise keeps its largest temporaries, which are 2 GB for the paper's net.
    A small net trains faster and in less memory with that pool than without it.
    """
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")


def create_dataset_options() -> tf.data.Options:
    """Return `tf.data` options without autotuning.

    Its thread can miss its cancellation. Deleting the iterator then waits up to a minute with the
    GIL held, at whichever point the garbage collector runs.
    """
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return options


def raise_if_forked() -> None:
    """Raise `UserError` in a child that inherited a running backend, where any op would hang."""
    if _has_inherited_runtime:
        raise UserError(
            "Keras cannot run in a process that was forked after its backend had started. Use "
            'multiprocessing.get_context("spawn") and load the model in each process, or use a '
            ".tflite file."
        )


def diagnose_cuda() -> str | None:
    """Return the reason and the fix if there is an NVIDIA driver but TensorFlow finds no GPU."""
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU"):
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    driver = _load_nvidia_driver()
    if driver is None or (status := driver.cuInit(0)) == _CUDA_ERROR_NO_DEVICE:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver_major = version.value // 1000
    packages = _list_cuda_packages()
    required_major = max(map(int, re.findall(r"-cu(\d+)", " ".join(packages))), default=0)
    if sys.platform == "win32":
        cause = "TensorFlow has no CUDA build for Windows. Install keras_yolo in WSL2"
    elif status:
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        error = name.value.decode() if name.value else f"error {status}"
        cause = f"the driver fails with {error}. Reboot, or reinstall it until nvidia-smi works"
    elif not tf.test.is_built_with_cuda():
        cause = "this TensorFlow build has no CUDA support. Install one that has it"
    elif driver_major < required_major:
        cause = (
            f"the driver supports CUDA {driver_major} and TensorFlow needs CUDA {required_major}. "
            "Update the driver"
        )
    elif missing := [name for name in packages if not any(metadata.distributions(name=name))]:
        cause = (
            f"CUDA libraries such as {missing[0]} are not installed. "
            'Run pip install -e ".[cuda]" in the keras_yolo checkout'
        )
    else:
        cause = (
            "TensorFlow cannot load the installed CUDA libraries. Remove other CUDA versions from "
            "LD_LIBRARY_PATH; to see which library fails, run TF_CPP_MAX_VLOG_LEVEL=3 python -c "
            '"import tensorflow as tf; tf.config.list_physical_devices()"'
        )
    return f"An NVIDIA driver is installed, but the CPU is used: {cause}."


def _load_nvidia_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def _list_cuda_packages() -> list[str]:
    """Return the names of the packages in TensorFlow's `and-cuda` extra."""
    return [
        re.split(r"[^\w-]", requirement)[0]
        for distribution in metadata.distributions(name="tensorflow")
        for requirement in distribution.requires or ()
        if "and-cuda" in requirement
    ]


def _detect_inherited_runtime() -> None:
    """A child has none of the threads of a backend that has run. An import alone starts none."""
    global _has_inherited_runtime
    # Neither library has a public query that does not also start the runtime.
    tensorflow = sys.modules.get("tensorflow.python.eager.context")
    keras, jax = sys.modules.get("keras"), sys.modules.get("jax._src.xla_bridge")
    _has_inherited_runtime = bool(
        (tensorflow and getattr(tensorflow.context_safe(), "_initialized", False))
        or (jax and keras and keras.backend.backend() == "jax" and jax.backends_are_initialized())
    )


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_detect_inherited_runtime)
