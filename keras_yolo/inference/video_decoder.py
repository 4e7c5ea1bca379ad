"""Decoding a container's video into upright RGB frames, and accounting for damaged ones."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from keras_yolo import images
from keras_yolo.errors import UserError

_DEFAULT_FRAME_RATE = 30
_MAX_CONSECUTIVE_ERRORS = 100
_MAX_MISSING_SECONDS = 1  # by which a declared duration may exceed the data
_MAX_REORDER_SECONDS = 1
_MAX_HEADER_BYTES = 1024  # between consecutive packets
# These demuxers search for the next packet after damaged bytes, and report no error.
_RESYNCHRONIZING_DEMUXERS = ("matroska", "flv", "asf")


class DecodedFrame(NamedTuple):
    frame_index: int
    time: float  # seconds from the start of the video
    duration: float  # seconds
    to_rgb: Callable[[], np.ndarray]  # deferred, as a live source drops most frames


class VideoDecoder:
    """Iterates over the undamaged frames of the main video stream of `container`."""

    def __init__(self, container: InputContainer, name: str, is_live: bool) -> None:
        self._container = container
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None:
            raise UserError(f"{name}: has no video stream in a known codec. Save it as H.264.")
        self._stream, self._time_base = stream, float(stream.time_base)
        if stream.cctx.width * stream.cctx.height > images.MAX_PIXELS:
            limit = images.MAX_PIXELS // 10**6
            raise UserError(f"{name}: more than the limit of {limit} megapixels. Scale it down.")
        stream.cctx.options = {"max_pixels": str(images.MAX_PIXELS)}
        stream.cctx.thread_type = "SLICE" if is_live else "AUTO"  # Frame threads add latency.
        self.frame_count = stream.frames or None
        self.declared_duration = _get_declared_duration(container, stream)
        self.frame_rate = float(stream.guessed_rate or 0) or _DEFAULT_FRAME_RATE
        self.pixel_aspect_ratio = _to_fraction(stream.sample_aspect_ratio) or Fraction(1)
        self.read_error: Exception | None = None  # that ended the input early
        self._reformatter = VideoReformatter()
        self._time = 0.0  # of the latest frame
        self._demuxed_until = 0.0  # in any stream
        self._damage_time: float | None = None
        self._error_count = self._skipped_count = 0

    def __iter__(self) -> Iterator[DecodedFrame]:
        index, is_constant_rate, display_matrix = -1, True, None
        for frame, time, duration in self._assign_times(self._decode_frames()):
            is_damaged = frame.is_corrupt or bool(frame.decode_error_flags)
            if is_damaged:
                self._record_damage()
            step = round((time - self._time) * self.frame_rate) if index >= 0 else 1
            if self._damage_time is None:
                is_constant_rate &= step == 1
            # After damage, a gap in time tells how many frames were lost.
            lost_count = max(0, step - 1) if is_constant_rate else 0
            index, self._time = index + 1 + lost_count, time
            self._skipped_count += lost_count + is_damaged
            if display_matrix is None:
                display_matrix = _read_display_matrix(frame)
                if not display_matrix[0, 0]:
                    self.pixel_aspect_ratio = 1 / self.pixel_aspect_ratio
            if not is_damaged:
                to_rgb = partial(self._to_rgb, frame, display_matrix)
                yield DecodedFrame(index, time, duration, to_rgb)

    def describe_loss(self) -> str | None:
        """After the last frame, return what could not be decoded, or None."""
        losses = []
        if self._damage_time is not None:
            count = max(self._skipped_count, self._error_count)
            skipped = f"{count} frame{'s' * (count > 1)}" if count else "some data"
            losses.append(f"skipped {skipped}, first near {self._damage_time:.2f} s")
        duration = self.declared_duration
        if duration and self._demuxed_until < duration - _MAX_MISSING_SECONDS:
            losses.append(f"the data ends at {self._time:.2f} s of {duration:.2f} s")
        return "; ".join(losses) or None

    def _assign_times(
        self, frames: Iterator[av.VideoFrame]
    ) -> Iterator[tuple[av.VideoFrame, float, float]]:
        """Yield each frame with its time and duration in seconds. Times never decrease."""
        # An AVI stores no presentation timestamps; FFmpeg's guesses are wrong with B-frames.
        is_avi = self._container.format.name == "avi"
        origin = None if is_avi else self._stream.start_time  # the timestamp of `origin_time`
        origin_time = time = duration = 0.0
        for frame in frames:
            timestamp = frame.dts if is_avi or frame.pts is None else frame.pts
            if timestamp is None:
                # In RTSP, the first frame has none, and the stream's start time is the second's.
                origin = origin if duration else None
                time += duration
            else:
                step = 0.0
                if origin is not None:
                    step = origin_time + (timestamp - origin) * self._time_base - time
                if self._damage_time is not None and -_MAX_REORDER_SECONDS < step < 0:
                    continue  # Damage has disordered the decoder's output.
                if origin is None or step < 0:  # Timestamps restart in concatenated recordings.
                    origin, origin_time = timestamp, time + duration
                time = origin_time + (timestamp - origin) * self._time_base
            duration = frame.duration * self._time_base or 1 / self.frame_rate
            yield frame, time, duration

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        has_started = False
        for packet in self._demux_packets():
            # A recording of a broadcast starts with packets that depend on earlier ones.
            has_started |= packet.is_keyframe
            if packet.is_corrupt:
                self._record_damage()
            try:
                yield from self._stream.cctx.decode(packet)
            except av.FFmpegError:
                if has_started:
                    self._record_damage()
                    self._error_count += 1
        try:
            yield from self._stream.cctx.decode(None)
        except av.FFmpegError:
            self._record_damage()
            self._error_count += 1

    def _demux_packets(self) -> Iterator[av.Packet]:
        is_resynchronizing = self._container.format.name.startswith(_RESYNCHRONIZING_DEMUXERS)
        gaps = _GapDetector(1 / self.frame_rate / self._time_base) if is_resynchronizing else None
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_ERRORS:
            try:
                for packet in self._container.demux():
                    if not packet.size:
                        continue
                    error_count = 0
                    is_video = packet.stream_index == self._stream.index
                    timestamp = packet.dts if packet.pts is None else packet.pts
                    end_time = ((timestamp or 0) + (packet.duration or 0)) * packet.time_base
                    self._demuxed_until = max(self._demuxed_until, float(end_time))
                    if gaps and gaps.follows_gap(packet, is_video):
                        self._record_damage()
                    if is_video:
                        yield packet
                return
            except av.InvalidDataError:
                self._record_damage()
                error_count += 1
            except (av.FFmpegError, OSError) as error:
                self.read_error = error
                return

    def _record_damage(self) -> None:
        if self._damage_time is None:
            self._damage_time = self._time

    def _to_rgb(self, frame: av.VideoFrame, display_matrix: np.ndarray) -> np.ndarray:
        rgb = self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        return _apply_display_matrix(rgb, display_matrix)


class _GapDetector:
    """Detects lost packets: the demuxer has skipped bytes, and the video has skipped time."""

    def __init__(self, frame_duration: float) -> None:
        self._frame_duration = frame_duration  # in the stream's time base
        self._offset: int | None = None  # of the latest packet
        self._end_offset = self._latest_size = self._block_size = 0
        self._max_pts: int | None = None
        self._has_skipped_bytes = False

    def follows_gap(self, packet: av.Packet, is_video: bool) -> bool:
        if packet.pos is not None:
            if self._offset is not None:
                # ASF pads its data to blocks of one size, each with a header.
                self._block_size = math.gcd(self._block_size, packet.pos - self._offset)
                max_overhead = max(_MAX_HEADER_BYTES, self._block_size) + self._latest_size // 16
                self._has_skipped_bytes |= packet.pos - self._end_offset > max_overhead
            size = packet.size + sum(side_data.data_size for side_data in packet.iter_sidedata())
            self._offset, self._latest_size = packet.pos, size
            self._end_offset = max(self._end_offset, packet.pos) + size
        if not is_video or packet.pts is None:
            return False
        previous_pts = packet.pts if self._max_pts is None else self._max_pts
        has_gap = self._has_skipped_bytes and packet.pts - previous_pts > 1.5 * self._frame_duration
        self._max_pts, self._has_skipped_bytes = max(previous_pts, packet.pts), False
        return has_gap


def _get_declared_duration(container: InputContainer, stream: av.VideoStream) -> float | None:
    """Return the duration in seconds, if a header states it."""
    if container.duration_estimation_method != "stream":
        return None
    seconds = (stream.duration or 0) * float(stream.time_base)
    return seconds or (container.duration or 0) / av.time_base or None


def _read_display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Return the 2x2 matrix that maps a stored (x, y) row to the upright one, in quarter turns."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2)
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].astype(float)
    is_transposed = abs(matrix[0, 1]) > abs(matrix[0, 0])
    return np.where(matrix < 0, -1, 1) * (1 - np.eye(2) if is_transposed else np.eye(2))


def _apply_display_matrix(rgb: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    import cv2

    if not matrix[0, 0]:
        rgb = cv2.transpose(rgb)
    flips_x, flips_y = matrix.sum(axis=0) < 0
    if flips_x or flips_y:
        rgb = cv2.flip(rgb, -1 if flips_x and flips_y else int(flips_x))
    return rgb


def _to_fraction(value: av.AVRational | None) -> Fraction | None:
    return Fraction(value.numerator, value.denominator) if value else None
