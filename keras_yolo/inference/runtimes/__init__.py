"""The table of runtimes. A module is imported on use, so a `.tflite` file needs no TensorFlow."""

from importlib import import_module
from pathlib import Path

from keras_yolo.errors import UserError, format_argument
from keras_yolo.inference.runtimes.base import Runtime, Thresholds
from keras_yolo.input_size import InputSize

# The module with the `open_runtime` function for each file suffix. A directory has the key "/".
RUNTIMES = {
    ".keras": "keras_model",
    ".weights": "keras_model",
    ".tflite": "tflite",
    ".onnx": "onnx",
    "/": "saved_model",
}


def open_runtime(
    path: Path, thresholds: Thresholds, threads: int | None, size: InputSize | None
) -> Runtime:
    """Open a stored detector.

    Args:
        path: A result of `weights_file.locate`.
        thresholds: Replace the model's `score_threshold` and `overlap`.
        threads: The number of threads for one image, if the runtime has such a setting.
        size: Replaces the model's input size. An export accepts only its own.
    """
    module = import_module(f"{__name__}.{RUNTIMES['/' if path.is_dir() else path.suffix.lower()]}")
    runtime = module.open_runtime(path, thresholds, threads, size)
    if size and size != runtime.description.size:
        argument = format_argument("size", size.to_option())
        raise UserError(
            f"{path}: exported for the fixed input size {runtime.description.size}. "
            f"Export it again with {argument}, or pass the .keras file."
        )
    return runtime
