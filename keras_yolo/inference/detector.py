"""`Detector`: images and video in, detections out, for every model format."""

import math
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import batched, chain, compress, islice
from typing import TYPE_CHECKING, overload

import numpy as np
from PIL import Image

from keras_yolo import images, parallel, presets, weights_file
from keras_yolo.class_names import map_class_indices
from keras_yolo.errors import UserError
from keras_yolo.files import StrPath
from keras_yolo.inference import runtimes, tiling
from keras_yolo.inference.runtimes.base import Description, Runtime, build_detections
from keras_yolo.input_size import SizeLike, parse_size
from keras_yolo.records import Detections, clean_name

if TYPE_CHECKING:
    from keras_yolo.inference.video import Frame, VideoReader

type ImageInput = images.Source | np.ndarray | Image.Image | images.ResizedImage
VIDEO_TIMEOUT = 10  # seconds
_FILE_TYPES = (str, os.PathLike, images.Embedded)
_MIN_IMAGES_FOR_THREADING = 8  # For fewer, an interpreter per core costs more than it saves.


class Detector:
    """Detects objects in images and video.

    Args:
        weights: A `.tflite`, `.onnx` or `.keras` file, a run directory, a SavedModel, a Darknet
            `.weights` file or a bundled model's name, which runs in int8 at its own size.
        score: The score threshold, or a mapping from class names to thresholds. The model's own
            threshold is the default, and applies to the classes that a mapping omits.
        threads: The number of threads. Defaults to the number of cores, up to 8.
        classes: The names of the classes to return. Defaults to all. Class indices do not change.
        overlap: The IoU threshold of NMS. Defaults to the model's.
        size: The input size: N, "WxH" or (height, width). Defaults to the model's, which is the
            only one for an export or a grid head.
        tile: The side of a tile in image pixels, or "none". A larger image is then detected in
            overlapping tiles and as a whole, and the model's `max_detections` applies to each.
            Defaults to the tiles that the model was trained on, if any.
    """

    def __init__(
        self,
        weights: StrPath | Runtime = weights_file.DEFAULT,
        score: float | Mapping[str, float] | None = None,
        threads: int | None = None,
        *,
        classes: Sequence[str] | None = None,
        overlap: float | None = None,
        size: SizeLike | None = None,
        tile: tiling.TileLike = None,
    ) -> None:
        self.tile = tiling.parse_tile(tile)
        size = None if size is None else parse_size(size)
        class_scores, score = (score, None) if isinstance(score, Mapping) else ({}, score)
        presets.require_range("`score`", score, 0, 1)
        presets.require_range("`overlap`", overlap, 0, 1)
        for name, threshold in class_scores.items():
            presets.require_range(f"score[{name!r}]", threshold, 0, 1)
        self._worker_count = threads or parallel.count_usable_cores(max_count=8)
        options = {"score_threshold": score, "overlap": overlap}
        overrides = {name: float(value) for name, value in options.items() if value is not None}
        if isinstance(weights, str | os.PathLike):
            path = weights_file.locate_for_inference(weights, size)
            self._runtime = runtimes.open_runtime(path, overrides, threads, size)
        else:
            self._runtime = weights
        self.description = self._runtime.description
        self.class_names = self.description.class_names
        if tile is None:
            self.tile = self.description.tile
        self._thresholds = None  # by class index
        if class_scores or classes is not None or self.tile:
            self._thresholds = _build_thresholds(self.description, class_scores, classes)
            min_threshold = float(self._thresholds.min())
            if self.tile:  # Lower scores can extend a box, which must not depend on the threshold.
                min_threshold *= tiling.MIN_SCORE_RATIO
            if min_threshold < self.description.score_threshold:
                self._runtime = self._runtime.with_score_threshold(min_threshold)

    @property
    def selected_class_names(self) -> list[str]:
        """The names that pass the `classes` filter, in the model's order."""
        if self._thresholds is None:
            return self.class_names
        return list(compress(self.class_names, np.isfinite(self._thresholds)))

    @overload
    def __call__(self, inputs: ImageInput) -> Detections: ...
    @overload
    def __call__(self, inputs: list[ImageInput]) -> list[Detections]: ...
    def __call__(self, inputs: ImageInput | list[ImageInput]) -> Detections | list[Detections]:
        """Detect objects in one image or in several.

        Args:
            inputs: A path, a Pillow image or an RGB array, or a list or 4-D array of them.

        Returns:
            `Detections`, or a list with one for each image.
        """
        if isinstance(inputs, list) or (isinstance(inputs, np.ndarray) and inputs.ndim == 4):
            return list(self.stream(inputs))
        return _raise_if_error(self._detect([inputs], concurrent=False)[0])

    def stream(self, inputs: Iterable[ImageInput]) -> Iterator[Detections]:
        """Detect objects on `threads` threads, with only a few images in memory at a time.

        Args:
            inputs: Paths, Pillow images or RGB arrays.

        Returns:
            An iterator over their `Detections`, in order.
        """
        return map(_raise_if_error, self.stream_with_errors(inputs))

    def stream_with_errors(self, inputs: Iterable[ImageInput]) -> Generator[Detections | UserError]:
        """As `stream`, but an unreadable image yields its error instead of raising it.

        Args:
            inputs: Paths, Pillow images or RGB arrays.

        Returns:
            An iterator over their `Detections` and errors, in order.
        """
        return self._detect_concurrently(inputs, self._worker_count)

    def stream_video(
        self, source: StrPath | int, timeout: float = VIDEO_TIMEOUT
    ) -> Generator[Frame]:
        """Detect objects in each frame of a video, or in the newest frame of a live source.

        Args:
            source: A file's path, an RTSP or HTTP URL, or a webcam's index.
            timeout: How many seconds to wait for a server or a webcam.

        Yields:
            A `Frame` with `index`, `time`, `duration`, `detections` and `image`.

        Raises:
            UserError: If the source cannot be opened or the connection is lost. If a file has
                damaged frames, this is raised after all of its other frames.
        """
        from keras_yolo.inference.video import VideoReader

        if not 0 < timeout < math.inf:
            raise UserError(f"`timeout` is {timeout}. Choose a positive number of seconds.")
        with VideoReader(source, timeout) as reader:
            yield from self.detect_frames(reader)

    def detect_frames(self, reader: VideoReader) -> Iterator[Frame]:
        """As `stream_video`, for a video that is already open.

        Args:
            reader: The video. The caller closes it.

        Yields:
            A `Frame` for each frame that `reader` yields.
        """
        from keras_yolo.inference.video import Frame

        pending: deque[tuple[int, float, float, np.ndarray]] = deque()

        def prepare_frames() -> Iterator[images.ResizedImage]:
            for index, time, duration, to_rgb in reader:
                rgb = to_rgb()
                pending.append((index, time, duration, rgb))
                resized = images.resize_frame(rgb, self.description.size)
                yield images.ResizedImage(resized, (rgb.shape[1], rgb.shape[0]), rgb)

        results: Iterator[Detections | UserError]
        if reader.is_live:  # Reading ahead would add latency.
            results = map(self, prepare_frames())
        else:
            # A batching runtime has threads of its own; more workers would only hold more frames.
            worker_count = self._worker_count if self._runtime.batch_size == 1 else 1
            results = self._detect_concurrently(prepare_frames(), worker_count)
        for detections in map(_raise_if_error, results):
            index, time, duration, rgb = pending.popleft()
            yield Frame(index, time, duration, detections, rgb)
        reader.raise_if_incomplete()

    def _detect_concurrently(
        self, inputs: Iterable[ImageInput], worker_count: int
    ) -> Generator[Detections | UserError]:
        remaining = iter(inputs)
        first = list(islice(remaining, _MIN_IMAGES_FOR_THREADING))
        if len(first) < _MIN_IMAGES_FOR_THREADING:
            yield from self._detect(first, concurrent=False)
            return
        batch_size = 1 if self.tile else self._runtime.batch_size
        batches = batched(chain(first, remaining), batch_size, strict=False)
        detect = partial(self._detect, concurrent=True)
        with ThreadPoolExecutor(worker_count) as executor:
            for results in executor.map(detect, batches, buffersize=worker_count + 1):
                yield from results

    def _detect(
        self, inputs: Iterable[ImageInput], concurrent: bool
    ) -> list[Detections | UserError]:
        if self.tile:
            return [self._detect_tiled(image, self.tile, concurrent) for image in inputs]
        prepared = [self._prepare_input(image) for image in inputs]
        valid = [each for each in prepared if not isinstance(each, UserError)]
        results = map(self._apply_thresholds, self._run_model(valid, concurrent) if valid else ())
        return [each if isinstance(each, UserError) else next(results) for each in prepared]

    def _detect_tiled(
        self, source: ImageInput, tile_size: int, concurrent: bool
    ) -> Detections | UserError:
        """If other threads have other images (`concurrent`), this one runs all of the tiles."""
        whole = self._prepare_input(source)
        if isinstance(whole, UserError):
            return whole
        views = tiling.list_views(whole.full_size, tile_size)
        if len(views) == 1:
            return self._apply_thresholds(self._run_model([whole], concurrent)[0])
        image = whole.original
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        if not isinstance(image, Image.Image):
            raise TypeError("A `ResizedImage` needs its decoded `original` for tiling.")

        def prepare_view(index: int) -> images.ResizedImage:
            if index == 0:
                return whole
            crop = image.crop(views[index].tolist())
            pixels = images.resize_image(crop, self.description.size)
            return images.ResizedImage(pixels, crop.size, None)

        def detect_views(indices: Sequence[int]) -> list[Detections]:
            return self._run_model(list(map(prepare_view, indices)), concurrent=True)

        batches = batched(range(len(views)), self._runtime.batch_size, strict=False)
        thread_count = 1 if concurrent else self._worker_count
        with ThreadPoolExecutor(thread_count) as executor:
            results = executor.map(detect_views, batches, buffersize=2 * thread_count)
            all_detections = list(chain.from_iterable(results))
        merged = tiling.merge_detections(views, all_detections, self.description.overlap)
        # A path is kept instead of the pixels, so that a list of results stays small.
        original = source if isinstance(source, _FILE_TYPES) else whole.original
        return self._apply_thresholds(replace(merged, image=original))

    def _run_model(
        self, batch: Sequence[images.ResizedImage], concurrent: bool
    ) -> list[Detections]:
        all_outputs = self._runtime([image.pixels for image in batch], concurrent)
        return [
            replace(build_detections(outputs, size, self.class_names), image=original)
            for outputs, (_, size, original) in zip(all_outputs, batch, strict=True)
        ]

    def _apply_thresholds(self, detections: Detections) -> Detections:
        if self._thresholds is None:
            return detections
        return detections[detections.scores > self._thresholds[detections.classes]]

    def _prepare_input(self, source: ImageInput) -> images.ResizedImage | UserError:
        size = self.description.size
        try:
            if isinstance(source, images.ResizedImage):
                return source
            if isinstance(source, _FILE_TYPES):
                if not self.tile:
                    return images.load_resized(source, size)
                image, full_size = images.load(source)
                if max(full_size) <= self.tile:  # Give exactly the result without tiles.
                    return images.load_resized(source, size)
            elif isinstance(source, Image.Image):
                image = images.convert_pillow_image(source)
            else:
                image = images.convert_array(np.asarray(source))
            return images.ResizedImage(images.resize_image(image, size), image.size, image)
        except UserError as error:
            return error


def _build_thresholds(
    description: Description,
    class_scores: Mapping[str, float],
    classes: Sequence[str] | None,
) -> np.ndarray:
    """Return the score threshold of each class. It is infinite for a class not in `classes`."""
    thresholds = np.full(len(description.class_names), description.score_threshold, float)
    for name, threshold in class_scores.items():
        thresholds[_get_class_index(name, description.class_names)] = threshold
    if classes is None:
        return thresholds
    names = [classes] if isinstance(classes, str) else classes
    indices = [_get_class_index(name, description.class_names) for name in names]
    return np.where(np.isin(np.arange(len(thresholds)), indices), thresholds, np.inf)


def _get_class_index(name: str, class_names: Sequence[str]) -> int:
    (index,) = map_class_indices([clean_name(name)], class_names)
    if index < 0:
        raise UserError(f"The model has no class {name!r}. Choose from: {', '.join(class_names)}.")
    return int(index)


def _raise_if_error(result: Detections | UserError) -> Detections:
    if isinstance(result, UserError):
        raise result
    return result
