"""Opening a video file, a URL or a webcam, with access to nothing else."""

import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from keras_yolo.console import suppress_stderr
from keras_yolo.errors import UserError, format_cause
from keras_yolo.files import StrPath

if TYPE_CHECKING:
    from av.container import InputContainer

type VideoSource = StrPath | int

SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv"),
    *(".ts", ".mts", ".m2ts", ".h264", ".h265", ".mjpeg", ".ogv"),
)
# FFmpeg picks the demuxer by content. These hold their own data; playlists such as hls, dash,
# concat and sdp name other files and URLs.
_DEMUXERS = (
    "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,dv,nut,ivf,gif,dhav,"
    "h264,hevc,m4v,mjpeg,jpeg_pipe,mpjpeg,yuv4mpegpipe"
)
_URL_SCHEMES = ("rtsp", "rtsps", "http", "https")

# The TLS options go unused with plain HTTP, but are needed if it redirects to HTTPS.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)


@dataclass(frozen=True)
class Url:
    """A video's address. Its string form omits the credentials and the query."""

    address: str
    scheme: str
    public_address: str

    def __str__(self) -> str:
        return self.public_address


def is_url(source: VideoSource) -> bool:
    """Return whether `source` has the form of a URL and is not an existing file."""
    return isinstance(source, str) and "://" in source and not os.path.exists(source)


def parse_url(address: str) -> Url:
    """Validate `address`, and raise `UserError` unless it is an RTSP or HTTP URL."""
    scheme, _, remainder = address.partition("://")
    try:
        parts = urlsplit(address)
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:  # The remainder may hold a password, so the message omits it.
        raise UserError(
            f"{scheme}://...: the URL has no valid host and port. Percent-encode any /, ? or # "
            "in its password."
        )
    public_address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if parts.scheme not in _URL_SCHEMES:
        raise UserError(f"{public_address}: the scheme must be one of {', '.join(_URL_SCHEMES)}.")
    return Url(f"{parts.scheme}://{remainder}", parts.scheme, public_address)


def open_file(path: StrPath, resources: ExitStack) -> InputContainer:
    """Open a video file. `resources` closes it."""
    import av

    # sortdts reads an AVI by its index, which keeps the timestamps after a damaged chunk.
    options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file", "fflags": "+sortdts"}
    try:
        # The prefix keeps FFmpeg from reading a colon in the path as a protocol. With a Python
        # file object instead, PyAV would discard a KeyboardInterrupt during a read.
        container = av.open(f"file:{os.fspath(path)}", "r", container_options=options)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(
            f"{path}: {format_cause(error)}. Check the path and its permissions."
        ) from error
    except av.FFmpegError as error:
        raise UserError(
            f"{path}: not a video, or its header is damaged. Playlists are not opened. "
            "Save it again as MP4."
        ) from error
    return resources.enter_context(container)


def open_url(url: Url, timeout: float, resources: ExitStack) -> InputContainer:
    """Connect to `url`, waiting up to `timeout` seconds for each read. `resources` closes it."""
    import ssl

    import av

    options = {"tls_verify": "1"}
    if ca_file := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = ca_file
    if url.scheme.startswith("rtsp"):
        # UDP loses packets, and lets the server's description name other addresses.
        options |= {"rtsp_transport": "tcp", "allowed_media_types": "video"}
        options |= {"format_whitelist": "rtsp,mpegts", "protocol_whitelist": "tcp,tls"}
    else:
        options |= {"format_whitelist": _DEMUXERS, "protocol_whitelist": "http,https,tcp,tls"}
    try:
        container = av.open(url.address, "r", container_options=options, timeout=timeout)
    except av.FFmpegError as error:
        # FFmpeg's exception holds the whole address, so it is not chained.
        raise UserError(
            f"{url}: cannot open the video ({describe_error(error, timeout)}). Check the address, "
            "the credentials and any TLS certificate. Playlists such as HLS are not opened."
        ) from None
    return resources.enter_context(container)


def open_webcam(index: int, resources: ExitStack) -> Any:
    """Return a `cv2.VideoCapture`; unlike FFmpeg, it has device indices on every platform."""
    import cv2

    with suppress_stderr():
        capture = cv2.VideoCapture(index)
    resources.callback(capture.release)
    if not capture.isOpened():
        raise UserError(f"webcam {index}: cannot be opened. Check that it is connected and unused.")
    return capture


def describe_error(error: Exception, timeout: float) -> str:
    """Return the cause of an FFmpeg error, without the address."""
    import av

    return f"no data for {timeout:g} s" if isinstance(error, av.ExitError) else format_cause(error)
