"""Running a detector over images, directories and videos, and saving the annotated results."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_yolo import console, files, parallel, presets, scan, weights_file
from keras_yolo.errors import UserError, format_argument
from keras_yolo.inference import video_sources
from keras_yolo.inference.detector import VIDEO_TIMEOUT, Detector
from keras_yolo.inference.tiling import TileLike
from keras_yolo.input_size import SizeLike
from keras_yolo.logs import logger
from keras_yolo.records import Detections

type Record = dict[str, Any]  # the result for one image or frame, ready for JSON


class _Input[Source](NamedTuple):
    source: Source
    relative_path: str  # of its results, under the output directory and before their suffix is set


def predict(
    inputs: Sequence[str],
    weights: str | None,
    score: float | None,
    out: Path | None,
    classes: Sequence[str] | None = None,
    size: SizeLike | None = None,
    overlap: float | None = None,
    tile: TileLike = None,
    save_labels: str | None = None,
) -> Iterator[Record | UserError]:
    """Detect objects in images and videos.

    Args:
        inputs: Images, directories, video files, RTSP or HTTP URLs, and webcam indices.
        weights: The model. Defaults to the newest run, or else the bundled `"coco"`.
        score: The score threshold. Defaults to the model's.
        out: The directory for annotated images and videos, or None to write nothing.
        classes: The names of the classes to report. Defaults to all.
        size: The input size: N, "WxH" or (height, width). Defaults to the model's.
        overlap: The IoU threshold of NMS. Defaults to the model's.
        tile: The side of a tile in image pixels, or "none". Defaults to the model's.
        save_labels: `"yolo"`, `"voc"` or `"coco"`, to write a dataset to `out` instead of
            annotated images. `out` must then be a new or empty directory.

    Yields:
        A record for each image and frame, and an error for each input that is not read whole.
    """
    image_inputs, video_inputs = _list_inputs(inputs, out)
    if save_labels:
        presets.require_choice("label format", save_labels, presets.LABEL_FORMATS)
        if not out:
            raise UserError("`save_labels` needs an output directory. Pass `out`.")
        if not image_inputs:
            raise UserError("`save_labels` applies to images. Save the video's frames as images.")
        _require_empty_directory(out)
    model = weights_file.apply_default(weights)
    detector = Detector(model, score, classes=classes, overlap=overlap, size=size, tile=tile)
    if save_labels and out:
        yield from _prelabel_images(image_inputs, detector, save_labels, out)
        for video_input in video_inputs:
            yield UserError(f"{video_input.relative_path}: `save_labels` skips videos.")
        return
    if out:
        out.mkdir(parents=True, exist_ok=True)
    yield from _predict_images(image_inputs, detector, out)
    for video_input in video_inputs:
        try:
            yield from _predict_video(video_input, detector, out)
        except UserError as error:
            yield error


def _require_empty_directory(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(
            f"{format_argument('out', out)} exists and is not an empty directory. "
            "`save_labels` never overwrites files, so choose a new directory."
        )


def _list_inputs(
    inputs: Sequence[str], out: Path | None
) -> tuple[list[_Input[str]], list[_Input[str | int]]]:
    images: list[_Input[str]] = []
    videos: list[_Input[str | int]] = []
    for name in inputs:
        if os.path.isdir(name):
            paths = scan.walk(name)
            if out and out.resolve() != Path(name).resolve():  # Exclude earlier outputs.
                prefix = os.path.abspath(out) + os.sep
                paths = [p for p in paths if not os.path.abspath(p).startswith(prefix)] or paths
            image_paths = scan.filter_images(paths)
            video_paths = scan.filter_by_suffix(paths, *video_sources.SUFFIXES)
            if not image_paths and not video_paths:
                raise UserError(f"{name}: holds no image or video. Choose another directory.")
            images += [_Input(path, os.path.relpath(path, name)) for path in image_paths]
            videos += [_Input(path, os.path.relpath(path, name)) for path in video_paths]
        elif video_sources.is_url(name):
            last_segment = str(video_sources.parse_url(name)).rstrip("/").rpartition("/")[2]
            file_name = re.sub(r"[^\w.-]", "-", last_segment).strip(".")[:100]
            videos.append(_Input(name, file_name or "stream"))
        elif not os.path.exists(name):
            if not (name.isdecimal() and len(name) == 1):
                raise UserError(f"{name}: no such file or directory. Check the path.")
            videos.append(_Input(int(name), f"webcam-{name}"))
        elif scan.get_suffix(name) in video_sources.SUFFIXES:
            videos.append(_Input(name, os.path.basename(name)))
        else:
            images.append(_Input(name, os.path.basename(name)))
    return images, videos


def _predict_images(
    inputs: Sequence[_Input[str]], detector: Detector, out: Path | None
) -> Iterator[Record | UserError]:
    def list_jobs() -> Iterator[tuple[str, Detections | UserError, Path | None]]:
        results = detector.stream_with_errors(image.source for image in inputs)
        for (source, relative_path), result in zip(inputs, results, strict=True):
            output_path = None
            if out and isinstance(result, Detections):
                suffix = scan.get_suffix(source)
                suffix = suffix if suffix in (".png", ".jpeg") else ".jpg"
                output_path = _reserve_path((out / relative_path).with_suffix(suffix))
            yield source, result, output_path

    def finish_job(job: tuple[str, Detections | UserError, Path | None]) -> Record | UserError:
        source, result, output_path = job
        if isinstance(result, UserError):
            return result
        if output_path:
            result.draw().save(output_path, quality=90)
        return _build_record(source, result)

    if not out:
        yield from map(finish_job, list_jobs())
        return
    # Every submitted job gets a thread. A queued one could be cancelled, and leave its file empty.
    buffer_size = parallel.count_usable_cores(max_count=8)
    with ThreadPoolExecutor(buffer_size + 1) as executor:
        yield from executor.map(finish_job, list_jobs(), buffersize=buffer_size)


def _prelabel_images(
    inputs: Sequence[_Input[str]], detector: Detector, label_format: str, out: Path
) -> Iterator[Record | UserError]:
    from keras_yolo.workflows.prelabel import write_dataset

    for result in write_dataset(inputs, detector, label_format, out):
        yield result if isinstance(result, UserError) else _build_record(*result)


def _build_record(source: str, detections: Detections) -> Record:
    return {"image": source, "detections": list(detections)}


def _predict_video(
    video_input: _Input[str | int], detector: Detector, out: Path | None
) -> Iterator[Record]:
    from keras_yolo.inference.video import VideoReader
    from keras_yolo.inference.video_writer import VideoWriter

    start_time, frame_count = time.perf_counter(), 0
    with ExitStack() as stack:
        reader = stack.enter_context(VideoReader(video_input.source, VIDEO_TIMEOUT))
        frames = detector.detect_frames(reader)
        first_frame = next(frames)  # A video without frames raises here, before files are created.
        if out:
            path = out / video_input.relative_path
            video_path = _reserve_path(path.with_suffix(".mp4"))
            writer = VideoWriter(video_path, reader.frame_rate, reader.pixel_aspect_ratio)
            stack.enter_context(writer)
            jsonl_path = _reserve_path(video_path.with_suffix(".jsonl"))
            jsonl_file = stack.enter_context(jsonl_path.open("w"))
        all_frames = chain([first_frame], frames)
        for frame in console.track_progress(all_frames, reader.name, reader.declared_frame_count):
            record = {
                "image": reader.name,
                "frame": frame.index,
                "time": round(frame.time, 6),
                "detections": list(frame.detections),
            }
            frame_count += 1
            if out:
                writer.write(np.asarray(frame.detections.draw()), frame.time, frame.duration)
                jsonl_file.write(json.dumps(record) + "\n")
            yield record
    frame_rate = frame_count / (time.perf_counter() - start_time)
    logger.info(f"{reader.name}: {frame_count} frames, {frame_rate:.0f} FPS")


def _reserve_path(path: Path) -> Path:
    """Create an empty file at `path` or at a numbered variant, so that nothing is overwritten."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for candidate in files.iterate_numbered_paths(path):
        with suppress(FileExistsError):
            candidate.touch(exist_ok=False)
            break
    return candidate
