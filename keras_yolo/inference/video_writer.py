"""Writing frames to an H.264 MP4 file, each at its own timestamp."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np

from keras_yolo.errors import UserError, format_cause

_TICKS_PER_SECOND = 90_000
_TIME_BASE = Fraction(1, _TICKS_PER_SECOND)
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M, the matrix of OpenCV's conversion
_LIMITED_RANGE = 1  # FFmpeg's AVCOL_RANGE_MPEG


class VideoWriter:
    """A context manager that completes the file on exit, even after an interruption.

    Args:
        path: The output file.
        frame_rate: The nominal FPS, for the encoder's rate control, or None if it is unknown.
        pixel_aspect_ratio: A pixel's width divided by its height.
    """

    def __init__(self, path: Path, frame_rate: float | None, pixel_aspect_ratio: Fraction) -> None:
        self._path, self._previous_pts, self._has_failed = path, -1, False
        with self._translate_errors():
            # The prefix keeps FFmpeg from reading a colon in the path as a protocol.
            # faststart lets a browser play the file before it has all of it.
            self._container = av.open(f"file:{path}", "w", "mp4", {"movflags": "+faststart"})
            rate = Fraction(frame_rate or 30).limit_denominator(1001) or 1
            self._stream = self._container.add_stream("libx264", rate, {"preset": "ultrafast"})
        encoder = self._stream.cctx
        self._stream.time_base = encoder.time_base = _TIME_BASE
        encoder.pix_fmt, encoder.colorspace, encoder.color_range = "yuv420p", _BT601, _LIMITED_RANGE
        encoder.sample_aspect_ratio = pixel_aspect_ratio

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._translate_errors(), self._container:
            if self._previous_pts >= 0 and not self._has_failed:
                self._encode(None)

    def write(self, rgb: np.ndarray, time: float, duration: float) -> None:
        """Add a frame at `time` seconds. It is resized if its size differs from the first one's."""
        height, width = rgb.shape[:2]
        if height % 2 or width % 2:  # Browsers play only 4:2:0 chroma, which needs even sizes.
            rgb = cv2.copyMakeBorder(rgb, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        encoder = self._stream.cctx
        if self._previous_pts < 0:
            encoder.height, encoder.width = rgb.shape[:2]
        elif rgb.shape[:2] != (encoder.height, encoder.width):
            rgb = cv2.resize(rgb, (encoder.width, encoder.height))
        yuv = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)  # four times as fast as FFmpeg's
        frame = av.VideoFrame.from_numpy_buffer(yuv, "yuv420p")
        pts = max(round(time * _TICKS_PER_SECOND), self._previous_pts + 1)
        frame.pts, frame.time_base, self._previous_pts = pts, _TIME_BASE, pts
        frame.duration = max(1, round(duration * _TICKS_PER_SECOND))
        with self._translate_errors():
            self._encode(frame)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        self._container.mux(self._stream.encode(frame))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            self._has_failed = True
            raise UserError(
                f"{self._path}: cannot write the video ({format_cause(error)}). Check the disk."
            ) from error
