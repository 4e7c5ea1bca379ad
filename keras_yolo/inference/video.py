"""Reading the frames of a video file, a URL or a webcam."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import count
from typing import Any, Self

import cv2
import numpy as np

from keras_yolo.errors import UserError
from keras_yolo.inference import video_sources
from keras_yolo.inference.video_decoder import DecodedFrame, VideoDecoder
from keras_yolo.records import Detections

_JOIN_TIMEOUT = 1  # seconds


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame of a video, with its detections.

    Attributes:
        index: The frame's index in the source, from 0. Dropped and damaged frames leave gaps.
        time: Its timestamp, in seconds from the start of the video.
        duration: How long it is shown, in seconds.
        detections: Its `Detections`, in pixels of the upright frame.
        image: The upright frame, as a (height, width, 3) uint8 RGB array.
    """

    index: int
    time: float
    duration: float
    detections: Detections
    image: np.ndarray = field(repr=False)


class VideoReader:
    """An open video. Use it as a context manager, and iterate over it once.

    Args:
        source: A file's path, an RTSP or HTTP URL, or a webcam's index.
        timeout: How many seconds to wait for a live source or a server.
    """

    def __init__(self, source: video_sources.VideoSource, timeout: float) -> None:
        self._timeout, self._frame_count = timeout, 0
        self._decoder: VideoDecoder | None = None
        self._is_url = video_sources.is_url(source)
        self._frames: Iterable[DecodedFrame]
        with ExitStack() as resources:
            if isinstance(source, int):
                self.name, self.is_live = f"webcam-{source}", True
                self._frames = _capture_frames(video_sources.open_webcam(source, resources))
            elif self._is_url:
                url = video_sources.parse_url(str(source))
                container = video_sources.open_url(url, timeout, resources)
                is_finite = (container.size or 0) > 0 or (container.duration or 0) > 0
                self.name, self.is_live = str(url), url.scheme.startswith("rtsp") or not is_finite
                self._frames = self._decoder = VideoDecoder(container, self.name, self.is_live)
                if self.is_live and container.format.name in ("mpjpeg", "mjpeg", "jpeg_pipe"):
                    self._frames = _use_arrival_times(self._frames)  # They have no timestamps.
            else:
                self.name, self.is_live = str(source), False
                container = video_sources.open_file(source, resources)
                self._frames = self._decoder = VideoDecoder(container, self.name, is_live=False)
            self._resources = resources.pop_all()
        self._latest = _LatestFrame(self._frames, self._resources) if self.is_live else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._latest:
            self._latest.stop()
        else:
            self._resources.close()

    def __iter__(self) -> Iterator[DecodedFrame]:
        # A URL times out in FFmpeg. The margin lets its more specific error come first.
        frames = self._latest.iterate(self._timeout + 1) if self._latest else self._frames
        for frame in frames:
            self._frame_count += 1
            yield frame

    @property
    def declared_frame_count(self) -> int | None:
        return self._decoder.frame_count if self._decoder else None

    @property
    def frame_rate(self) -> float | None:
        return self._decoder.frame_rate if self._decoder else None

    @property
    def pixel_aspect_ratio(self) -> Fraction:
        """Of the upright frames; known after the first one."""
        return self._decoder.pixel_aspect_ratio if self._decoder else Fraction(1)

    def raise_if_incomplete(self) -> None:
        """After the last frame, raise `UserError` if frames or the connection were lost."""
        decoder = self._decoder
        if decoder is None:
            raise UserError(f"{self.name}: gives no more frames. Check that it is connected.")
        error = decoder.read_error
        is_endless = self.is_live and not decoder.declared_duration
        if self._is_url and (error or is_endless):
            cause = (
                video_sources.describe_error(error, self._timeout) if error else "no more frames"
            )
            raise UserError(f"{self.name}: lost the connection ({cause}). Check the server.")
        loss = decoder.describe_loss()
        if error and not loss:
            loss = video_sources.describe_error(error, self._timeout)
        if loss:
            raise UserError(f"{self.name}: damaged video ({loss}). Copy it again.")
        if not self._frame_count:
            raise UserError(f"{self.name}: has no decodable frame. Save it again as MP4.")


class _LatestFrame:
    """Reads a live source in a thread, and keeps only its newest frame."""

    def __init__(self, frames: Iterable[DecodedFrame], resources: ExitStack) -> None:
        self._newest: deque[DecodedFrame] = deque(maxlen=1)
        self._changed = threading.Condition()
        self._is_stopped = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._read, args=(frames, resources), daemon=True)
        self._thread.start()

    def iterate(self, timeout: float) -> Iterator[DecodedFrame]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._is_stopped, timeout)
                if not self._newest:
                    break
                frame = self._newest.pop()
            yield frame
        if self._error:
            raise self._error

    def stop(self) -> None:
        self._is_stopped = True
        self._thread.join(_JOIN_TIMEOUT)

    def _read(self, frames: Iterable[DecodedFrame], resources: ExitStack) -> None:
        try:
            with resources:  # Closing the source from another thread, during a read, is unsafe.
                for frame in frames:
                    if self._is_stopped:
                        break
                    with self._changed:
                        self._newest.append(frame)
                        self._changed.notify()
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._is_stopped = True
                self._changed.notify()


def _capture_frames(capture: Any) -> Iterator[DecodedFrame]:
    def read_frames() -> Iterator[DecodedFrame]:
        for index in count():
            is_read, bgr = capture.read()
            if not is_read:
                return
            yield DecodedFrame(index, 0, 0, partial(cv2.cvtColor, bgr, cv2.COLOR_BGR2RGB))

    return _use_arrival_times(read_frames())


def _use_arrival_times(frames: Iterable[DecodedFrame]) -> Iterator[DecodedFrame]:
    start = previous = None
    for frame in frames:
        now = time.perf_counter()
        if start is None or previous is None:
            start = previous = now
        yield frame._replace(time=now - start, duration=now - previous)
        previous = now
