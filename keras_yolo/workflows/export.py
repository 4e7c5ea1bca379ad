"""Exporting a detector, and verifying each file before it replaces the previous one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_yolo import files, images, presets, weights_file
from keras_yolo.datasets import (
    Dataset,
    demo,
    open_dataset,
    sample_unlabelled_images,
    training_splits,
)
from keras_yolo.errors import UserError, format_argument
from keras_yolo.extras import require_extra
from keras_yolo.files import StrPath
from keras_yolo.inference.tiling import list_views
from keras_yolo.input_size import SizeLike, parse_size
from keras_yolo.logs import logger
from keras_yolo.records import Split
from keras_yolo.runs import Options, Settings
from keras_yolo.workflows.split_selection import select_verification_split

if TYPE_CHECKING:
    from keras_yolo.exporting.formats import Exporter
    from keras_yolo.exporting.verification import Verification, Verifier
    from keras_yolo.models import DetectionModel

CALIBRATION_IMAGES = 64
VERIFICATION_IMAGES = 200
_MAX_VERIFICATION_VIEWS = 800  # of a model that tiles
_DEFAULT_FORMATS = ["tflite", "saved_model"]


@dataclass(frozen=True)
class Exported:
    path: Path
    quantization: str
    check: Verification

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    weights: StrPath | None = None,
    *,
    tflite: bool = False,
    saved_model: bool = False,
    onnx: bool = False,
    quantize: str | None = None,
    data: StrPath | None = None,
    size: SizeLike | None = None,
    score: float | None = None,
    overlap: float | None = None,
    max_detections: int | None = None,
    nms: bool = True,
    out: StrPath | None = None,
) -> dict[str, Exported]:
    """Write a detector in one or more formats, and verify each against Keras.

    Args:
        weights: A run directory, a model file or a preset name. Defaults to the newest run.
        tflite: Write `model.tflite`. With no format chosen, this and `saved_model/` are written.
        saved_model: Write `saved_model/`.
        onnx: Write `model.onnx`. It needs the `onnx` extra.
        quantize: One of `presets.QUANTIZATIONS`, for `model.tflite`. Defaults to the first that
            passes verification. Without `tflite`, "int8" applies to `model.onnx`.
        data: A dataset or image directory to calibrate and verify on. Defaults to the run's.
        size: The input size: N, "WxH" or (height, width). Defaults to the model's.
        score: The score threshold. Defaults to the model's.
        overlap: The IoU threshold of NMS. Defaults to the model's.
        max_detections: The maximum number of detections per image. Defaults to the model's.
        nms: Whether `model.tflite` and `model.onnx` include NMS.
        out: The output directory. Defaults to the run's, or else the current one.

    Returns:
        An `Exported` for each format that was written, under the name of its parameter.
    """
    presets.require_choice("quantization", quantize or "int8", presets.QUANTIZATIONS)
    size = None if size is None else parse_size(size)
    presets.require_range("`score`", score, 0, 1)
    presets.require_range("`overlap`", overlap, 0, 1)
    presets.require_range("`max_detections`", max_detections, 1, 15_000)
    requested = {"tflite": tflite, "saved_model": saved_model, "onnx": onnx}
    formats = [name for name, is_requested in requested.items() if is_requested] or _DEFAULT_FORMATS
    quantized_format = "onnx" if onnx and not tflite and quantize == "int8" else "tflite"
    if quantized_format not in formats and quantize not in (None, "none"):
        raise UserError(
            f"{format_argument('quantize', quantize)} applies to `tflite=True`, and int8 also to "
            "`onnx=True`. Omit it."
        )
    if formats == ["saved_model"] and not nms:
        raise UserError("`nms=False` does not apply to a SavedModel, which has NMS. Omit it.")
    if onnx:
        require_extra("onnx", "onnxruntime", "onnx", "tf2onnx")
    path = weights_file.locate(weights_file.apply_default(weights))
    settings = weights_file.read_run_settings(path)
    output_directory = Path(out or (path.parent if settings else "."))
    datasets, calibration, verification_split = _select_images(data, settings)
    if quantize == "int8" and calibration is None:
        raise UserError(
            "int8 needs calibration images like the model's inputs. Pass them as `data`."
        )

    from keras_yolo.exporting.formats import EXPORTERS
    from keras_yolo.exporting.output_paths import require_replaceable
    from keras_yolo.exporting.verification import Verifier
    from keras_yolo.models import loading, transfer

    paths = {name: output_directory / EXPORTERS[name].FILE_NAME for name in formats}
    for name, output_path in paths.items():
        require_replaceable(output_path, EXPORTERS[name])
    model = loading.load_detector(path)
    if datasets:
        verification_split, model.split_record = select_verification_split(
            datasets, verification_split, model.split_record, settings
        )
    network = transfer.resize_network(model.network, size)
    model = model.with_options(
        network, score_threshold=score, overlap=overlap, max_detections=max_detections
    )
    verification_split = verification_split.subsample(VERIFICATION_IMAGES)
    if model.tile:
        from keras_yolo.training.data.tiles import cut_into_tiles

        logger.info(
            f"The model was trained on tiles of {model.tile} pixels, and keras_yolo tiles by "
            "default. The files do not: any other runner must cut images into such tiles and "
            "merge their boxes, or it misses small objects. The time below is per tile."
        )
        if calibration:
            calibration = cut_into_tiles(calibration, model.tile, model.size)
            calibration = calibration.subsample(CALIBRATION_IMAGES)
        view_counts = [len(list_views(x.size, model.tile)) for x in verification_split.samples]
        image_count = math.ceil(_MAX_VERIFICATION_VIEWS / np.mean(view_counts))
        verification_split = verification_split.subsample(image_count)
    verifier = Verifier(model, verification_split)
    modes = {quantized_format: quantize}
    return {
        name: _export_format(
            EXPORTERS[name], model, output_path, modes.get(name), nms, calibration, verifier
        )
        for name, output_path in paths.items()
    }


def _select_images(
    data: StrPath | None, settings: Settings | None
) -> tuple[list[Dataset], Split | None, Split]:
    """The labelled datasets and the calibration images, if any, and the verification images."""
    trained = settings.options if settings else Options()
    hold_out_key = settings.hold_out_key if settings else "file_name"
    try:
        names: Sequence[StrPath] = [data] if data else trained.data or []
        if not names:
            raise UserError("No `data` was given.")
        options = Options() if data else trained
        datasets = [open_dataset(name) for name in names]
        train, val = training_splits(datasets, options.train_split, options.val_split, hold_out_key)
    except UserError as error:
        if data is None:
            logger.info(f"{error}\nThe export is verified on generated images instead.")
            return [], None, open_dataset(demo.NAME).split("val").subsample(16)
        datasets = []
        train = val = sample_unlabelled_images(data, VERIFICATION_IMAGES)
        if not train.samples:
            raise
        logger.info(f"{data}: no usable labels, so only its images are used.")
    return datasets, train.subsample(CALIBRATION_IMAGES), val


def _export_format(
    exporter: Exporter,
    model: DetectionModel,
    path: Path,
    requested_mode: str | None,
    with_nms: bool,
    calibration: Split | None,
    verifier: Verifier,
) -> Exported:
    modes = exporter.QUANTIZATIONS
    is_forced = len(modes) > 1 and requested_mode in modes

    def load_calibration_images() -> Iterator[np.ndarray]:
        for sample in calibration.samples if calibration else ():
            if model.tile:
                yield images.resize_image(sample.load_image(), model.size)
            else:
                yield images.load_resized(sample.source, model.size).pixels

    with files.write_atomically(path) as temporary_path:
        for mode in [mode for mode in modes if not is_forced or mode == requested_mode]:
            if mode == "int8" and calibration is None:
                logger.info("Skipping int8: it needs calibration images, given as `data`.")
                continue
            exporter.write(model, temporary_path, mode, with_nms, load_calibration_images)
            check = verifier.verify_export(temporary_path)
            violation = check.find_tolerance_violation()
            if not (check.is_unusable if is_forced else violation):
                break
            logger.info(f"{mode} fails verification: {violation}. ({check})")
        else:
            advice = "Try another `quantize` or `data`." if is_forced else "Please report this."
            raise UserError(f"{path} was not written, as {violation}. {advice}")
    logger.info(f"{path}: {'float32' if mode == 'none' else mode}, {check}")
    if violation:
        logger.warning(f"Warning: {violation}. Without `quantize`, a mode that passes is chosen.")
    return Exported(path, mode, check)
