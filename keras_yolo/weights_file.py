"""What `weights` may name, and which file that is."""

import json
import os
import zipfile
import zlib
from pathlib import Path

from keras_yolo import presets, runs
from keras_yolo.errors import UserError, format_argument
from keras_yolo.files import StrPath
from keras_yolo.input_size import InputSize
from keras_yolo.logs import logger


class _DefaultName(str):
    """A bundled model's name that the user did not pass, so it cannot mean a run directory."""


BUNDLED = ("coco", "voc")
DEFAULT: str = _DefaultName("coco")
# What reading a damaged `.keras` file raises.
ARCHIVE_ERRORS = (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile, zlib.error)
_BUNDLED_SIZE = InputSize(448, 448)
_KINDS = (
    "Pass a .keras file, a run's directory, a SavedModel, a .tflite or .onnx file, "
    f"a Darknet .weights file, or a bundled model: {', '.join(BUNDLED)}."
)


def resolve_name(weights: StrPath) -> str:
    """Return a name for `weights` that is independent of the working directory."""
    if weights in (*BUNDLED, "imagenet", "none"):
        return str(weights)
    return os.path.abspath(os.path.expanduser(weights))


def locate(weights: StrPath) -> Path:
    """Return the model file or the SavedModel directory that `weights` names."""
    if weights in BUNDLED:
        if weights is not DEFAULT and runs.Run(weights).best.is_file():
            raise UserError(
                f"{weights} names both a bundled model and a run directory. Pass ./{weights} as "
                "`weights` for the run, or rename the run to use the bundled model."
            )
        return presets.BUNDLED_DIRECTORY / f"{weights}.keras"
    path = Path(weights).expanduser()
    if not path.exists():
        raise UserError(f"{path}: no such file or directory. {_KINDS}")
    run = runs.Run(path)
    if run.best.is_file():
        return run.best
    if run.exists():
        options = f"`resume=True` {format_argument('out', path)}"
        raise UserError(f"{path}: this run has no model yet. Finish it with {options}.")
    if path.is_file() and path.suffix.lower() in (".keras", ".tflite", ".onnx", ".weights"):
        return path
    if (path / "saved_model.pb").is_file():
        return path
    raise UserError(f"{path}: not a model. {_KINDS}")


def locate_for_inference(weights: StrPath, size: InputSize | None) -> Path:
    """As `locate`, but a bundled model's name gives its int8 file, if that fits `size`."""
    if weights in BUNDLED and size in (None, _BUNDLED_SIZE):
        return locate(weights).with_suffix(".tflite")
    return locate(weights)


def apply_default(weights: StrPath | None) -> StrPath:
    """Return `weights`, or for None the newest detection run's model, or else `DEFAULT`."""
    if weights is not None:
        return weights
    for run in runs.list_newest_first():
        if run.best.is_file() and run.read_settings().options.stage == "detect":
            logger.info(f"Using the newest run, {run.directory}.")
            return run.best
    logger.info(
        f"There is no run under {runs.ROOT}/, so the bundled {DEFAULT.upper()} model is used."
    )
    return DEFAULT


def read_model_name(weights: StrPath) -> str | None:
    """Return the name of the network that `weights` names, without Keras.

    It is None for an exported model, and for a damaged file, which loading reports.
    """
    if Path(weights).suffix.lower() == ".weights":
        return presets.DARKNET_MODEL
    try:
        with zipfile.ZipFile(locate(weights)) as archive:
            return json.loads(archive.read("config.json"))["config"]["network"]["config"]["name"]
    except (UserError, *ARCHIVE_ERRORS):
        return None


def read_run_settings(path: Path) -> runs.Settings | None:
    """Return the settings of the run whose directory holds the model `path`, if any."""
    run = runs.Run(path.parent)
    return run.read_settings() if run.exists() else None
