"""The one image decoder. Training, evaluation, calibration and prediction all see its pixels."""

import hashlib
import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from keras_yolo import value_range
from keras_yolo.errors import UserError, format_cause
from keras_yolo.files import read_bytes
from keras_yolo.input_size import InputSize, SizeLike, convert_size

MAX_PIXELS = 128_000_000
MAX_FILE_MB = 1024
DIGEST_BYTES = 6  # Runs and models store digests, so their definition is part of those formats.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"}
    | {".heic", ".heif", ".avif", ".ppm", ".pgm"}
)
# Pillow reads more, but some of its other decoders start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "HEIF", "WEBP", "TIFF", "AVIF")
_DECODER_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    IndexError,
    struct.error,
)
_TRANSPOSES = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
# libjpeg reads 8 bytes ahead. These are enough for that, and too few to replace lost blocks.
_JPEG_PADDING = b"\xff\x00" * 8

pillow_heif.register_heif_opener()
# MAX_PIXELS replaces this warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These report malformed EXIF tags, without the file's name. Only the orientation tag is used.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


@dataclass(frozen=True, slots=True)
class Embedded:
    """An encoded image that lies inside a larger file."""

    path: str
    offset: int
    length: int

    def __str__(self) -> str:
        return f"{self.path} at byte {self.offset}"


type Source = str | os.PathLike[str] | Embedded


@dataclass(frozen=True, slots=True)
class Inspection:
    size: tuple[int, int]  # width and height of the upright image
    orientation: int  # the EXIF tag; 1 means that the pixels are stored upright
    digest: int  # equal for files with equal bytes


class ResizedImage(NamedTuple):
    """An image that is resized to a network's input size."""

    pixels: np.ndarray  # (height, width, 3) uint8
    full_size: tuple[int, int]  # width and height of the upright image
    original: Source | Image.Image | np.ndarray | None  # to draw on


def read_encoded_bytes(source: Source) -> bytes:
    """Return the bytes of the image file `source`."""
    if not isinstance(source, Embedded):
        return read_bytes(source, MAX_FILE_MB)
    with open(source.path, "rb") as file:
        file.seek(source.offset)
        return file.read(source.length)


def inspect_image(source: Source) -> Inspection:
    """Decode all of `source` as cheaply as possible, so that a damaged one fails now."""
    data = read_encoded_bytes(source)
    with _translate_errors(source):
        decoded = _decode(data, "L", 1, allow_thumbnail=False)
    digest = int.from_bytes(hashlib.sha256(data).digest()[:DIGEST_BYTES])
    return Inspection(decoded.size, decoded.orientation, digest)


# The dataset cases that CI runs import this function by name.
def load(source: Source, min_size: SizeLike | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """Decode an image file.

    Args:
        source: The file.
        min_size: Allows decoding at a smaller scale that is at least this input size.

    Returns:
        The upright RGB image, and its width and height at full scale.
    """
    with _translate_errors(source):
        decoded = _decode(read_encoded_bytes(source), None, min_size, allow_thumbnail=True)
        return apply_orientation(_convert_to_rgb(decoded.image), decoded.transform), decoded.size


def convert_pillow_image(image: Image.Image) -> Image.Image:
    """Return a caller's Pillow `image` as 8-bit RGB, with its EXIF orientation applied."""
    image.load()  # Pillow transposes a TIFF as it loads it, and removes the tag.
    return apply_orientation(_convert_to_rgb(image), _get_orientation(image))


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return `image` transposed as the EXIF `orientation` prescribes."""
    if orientation == 1:
        return image
    # ImageOps.exif_transpose serializes the other tags, and fails on a malformed one.
    image = image.transpose(_TRANSPOSES[orientation])
    image.info = {}  # With its tag, the image would be transposed again on reuse.
    return image


def convert_array(array: np.ndarray) -> Image.Image:
    """Return an RGB image from a (height, width) or (height, width, 1, 3 or 4) `array`."""
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if not array.size or (array.ndim != 2 and array.shape[2:] not in ((3,), (4,))):
        raise UserError(f"An image array has the shape (height, width, 3), not {array.shape}.")
    if array.dtype.kind not in "buif":
        raise UserError(f"An image array has an integer or float dtype, not {array.dtype}.")
    if array.dtype != np.uint8 and value_range.is_in_8_bit_range(array):
        array = np.rint(array).clip(0, 255).astype(np.uint8)
    return _convert_to_rgb(array)


def resize_image(
    image: Image.Image | np.ndarray, size: InputSize, full_size: tuple[int, int] | None = None
) -> np.ndarray:
    """Resize an image bilinearly, with antialiasing where `needs_antialiasing` says so.

    Args:
        image: An 8-bit RGB image.
        size: The height and width of the result.
        full_size: The image's width and height at full scale, if it was decoded at a smaller one.

    Returns:
        A (height, width, 3) uint8 array.
    """
    width, height = full_size or (
        image.shape[1::-1] if isinstance(image, np.ndarray) else image.size
    )
    if needs_antialiasing(height, width, size):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        return np.asarray(image.resize((size.width, size.height), Image.Resampling.BILINEAR))
    import cv2  # six times as fast as Pillow, but slow to import

    return cv2.resize(np.asarray(image), (size.width, size.height))


def needs_antialiasing(height: Any, width: Any, size: InputSize) -> Any:
    """Return whether bilinear interpolation from `height` and `width` to `size` skips pixels.

    The lengths may be tensors, since `TaskModel.stretch` applies the same rule in the graph.
    """
    return (height > 2 * size.height) | (width > 2 * size.width)


def resize_frame(rgb: np.ndarray, size: InputSize) -> np.ndarray:
    """Resize the frame `rgb` to `size` as `resize_image` does, but antialias by averaging pairs.

    At 1080p that is seven times as fast, and differs by about half a level in 255.
    """
    import cv2

    while needs_antialiasing(rgb.shape[0], rgb.shape[1], size):
        height, width = (
            length // 2 if length > 2 * target else length
            for length, target in zip(rgb.shape[:2], size, strict=True)
        )
        rgb = cv2.resize(rgb, (width, height))
    return resize_image(rgb, size)


def load_resized(source: Source, size: SizeLike) -> ResizedImage:
    """Decode the file `source`, and resize it to the network input `size`."""
    size = convert_size(size)
    image, full_size = load(source, min_size=size)
    return ResizedImage(resize_image(image, size, full_size), full_size, source)


class _Decoded(NamedTuple):
    image: Image.Image | np.ndarray  # an array if Pillow has no mode for the samples
    size: tuple[int, int]  # width and height of the upright image at full scale
    orientation: int  # the file's EXIF tag
    transform: int  # the orientation that the decoder has not applied


@contextmanager
def _translate_errors(source: Source) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{source}: more than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise UserError(f"{source}: not an image. Save it again as JPEG or PNG.") from error
    except _DECODER_ERRORS as error:
        raise UserError(
            f"{source}: damaged image ({format_cause(error)}). Copy it again."
        ) from error


def _decode(
    data: bytes, mode: str | None, min_size: SizeLike | None, allow_thumbnail: bool
) -> _Decoded:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        if not data.startswith(tuple(TiffImagePlugin.PREFIXES)):
            raise
        return _decode_tiff_with_opencv(data)
    width, height = image.size
    _check_pixel_count(width, height)
    is_jpeg, is_tiff = data.startswith(_JPEG_START), image.format == "TIFF"
    has_16_bit_color = _has_16_bit_color(image)
    # Pillow transposes a TIFF as it loads it, and reports its upright size.
    tiff_orientation = _get_orientation(image) if is_tiff else 1
    # A JPEG's draft decodes all of the data. A HEIC's draft is a separate thumbnail.
    draft_size = None
    if min_size and (is_jpeg or allow_thumbnail):
        min_height, min_width = convert_size(min_size)
        is_transposed = is_jpeg and min_height != min_width and _get_orientation(image) >= 5
        draft_size = (min_height, min_width) if is_transposed else (min_width, min_height)
    draft = image.draft(mode, draft_size) if draft_size else None
    try:
        image.load()
    except OSError:
        if not is_jpeg or data.endswith(_JPEG_END):
            raise
        image = _open_jpeg_without_end_marker(data)
        image.draft(mode, draft_size)
        image.load()
    transform = 1 if is_tiff else _get_orientation(image)
    result: Image.Image | np.ndarray = image
    if has_16_bit_color and not _has_16_bit_contrast(image):
        result = _decode_with_opencv(data)
    elif draft and mode is None and draft[1][2:] != image.size:
        # The last row and column of a scaled decode are partial; boxes must not drift by them.
        result = image.resize(image.size, Image.Resampling.BILINEAR, box=draft[1])
    size = (height, width) if transform >= 5 else (width, height)
    return _Decoded(result, size, tiff_orientation if is_tiff else transform, transform)


def _open_jpeg_without_end_marker(data: bytes) -> ImageFile.ImageFile:
    """Open a JPEG so that it loads if only its end marker is missing, and fails if truncated."""

    def open_with_suffix(suffix: bytes) -> ImageFile.ImageFile:
        return Image.open(io.BytesIO(data + suffix), formats=["JPEG"])

    image = open_with_suffix(_JPEG_PADDING)
    if not image.info.get("progressive"):
        return image
    # A progressive JPEG needs the marker, at which libjpeg fills in lost data silently. The file
    # is whole if its last scan codes the lowest bit, and further bytes do not change the pixels.
    scan = data[data.rfind(_JPEG_SCAN) + 2 :]
    scan_header = scan[: int.from_bytes(scan[:2])]
    if int.from_bytes(scan_header[-1:]) & 0x0F or (
        open_with_suffix(_JPEG_END).tobytes()
        != open_with_suffix(bytes(range(1, 255)) + _JPEG_END).tobytes()
    ):
        raise OSError("image file is truncated")
    return open_with_suffix(_JPEG_END)


def _has_16_bit_color(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of such samples, which leaves 12-bit data 16 levels."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "TIFF", "PPM"):
        return False
    decoder_arguments = image.tile[0].args
    return ";16" in str(decoder_arguments) or decoder_arguments == ("RGB", 65535)


def _has_16_bit_contrast(high_bytes: Image.Image) -> bool:
    """Return whether a subsample shows that the low bytes cannot affect the 8-bit image."""
    sample = np.asarray(high_bytes.resize((32, 32), Image.Resampling.NEAREST))[..., :3]
    converted = value_range.convert_to_uint8(sample * np.uint16(257))
    return bool(np.ptp(sample)) and np.array_equal(converted, sample)


def _decode_tiff_with_opencv(data: bytes) -> _Decoded:
    """Decode a TIFF with 32-bit or float color samples, or float64 gray ones."""
    header = data[:16] if b"+" in data[2:4] else data[:8]  # BigTIFF's is longer.
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(header), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    width, height = tags.get(ExifTags.Base.ImageWidth), tags.get(ExifTags.Base.ImageLength)
    if not isinstance(width, int) or not isinstance(height, int):
        raise OSError("the TIFF header has no image size")
    _check_pixel_count(width, height)
    array = _decode_with_opencv(data)
    orientation = tags.get(ExifTags.Base.Orientation)
    size = array.shape[1], array.shape[0]
    return _Decoded(array, size, orientation if orientation in _TRANSPOSES else 1, 1)


def _decode_with_opencv(data: bytes) -> np.ndarray:
    """Return the samples in the file's dtype. Like Pillow, this transposes a TIFF only."""
    import cv2

    # OpenCV logs a warning for each TIFF tag that it does not know.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        array = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        array = None
    if array is None or array.shape[2:] not in ((), (3,), (4,)):
        raise OSError("truncated data, or samples that are neither gray, RGB nor RGBA")
    return array[..., [2, 1, 0, 3][: array.shape[2]]] if array.ndim == 3 else array


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _convert_to_rgb(image: Image.Image | np.ndarray) -> Image.Image:
    if isinstance(image, Image.Image) and image.mode.startswith(("I", "F")):
        image = np.asarray(image)  # Pillow's own conversion clips at 255.
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image if image.dtype == np.uint8 else _reduce_bit_depth(image))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _reduce_bit_depth(array: np.ndarray) -> np.ndarray:
    if array.shape[2:] != (4,):
        return value_range.convert_to_uint8(array)
    # Alpha has a range of its own. Including 0 keeps a nearly opaque image from being stretched.
    alpha = value_range.convert_to_uint8(np.pad(array[..., 3], (0, 1)))[:-1, :-1]
    return np.dstack([value_range.convert_to_uint8(array[..., :3]), alpha])


def _get_orientation(image: Image.Image) -> int:
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError, TypeError, struct.error:  # Viewers ignore malformed EXIF too.
        return 1
    return tag if isinstance(tag, int) and tag in _TRANSPOSES else 1
