"""Images as cameras, sensors and other programs save them."""

import io
import struct

import cv2
import numpy as np
import pytest
from builders import PORTRAIT, write_file
from PIL import Image

from keras_yolo import UserError, images

IMAGE = Image.open(PORTRAIT).resize((96, 64))
RGB = np.array(IMAGE)
RGB[0, :2] = [[0], [255]]  # The full range, so that min-max scaling restores the same values.
GRAY = RGB[..., 1]


def encode(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def load_array(path):
    image, size = images.load(path)
    assert images.inspect_image(path).size == size == image.size
    return np.asarray(image)


def assert_close(actual, expected, tolerance=1):
    expected = expected if expected.ndim == 3 else np.dstack([expected] * 3)
    np.testing.assert_allclose(np.asarray(actual, float), expected, atol=tolerance)


ENCODINGS = {  # dtype, the value of black, the value of white
    "8-bit": ("uint16", 0, 255),
    "10-bit": ("uint16", 0, 1023),
    "12-bit": ("uint16", 0, 4095),
    "16-bit": ("uint16", 0, 65535),
    "centikelvin": ("uint16", 29_000, 31_000),
    "hounsfield": ("int16", -1000, 2000),
    "int32": ("int32", 0, 2**30),
    "unit-float": ("float32", 0, 1),
    "celsius": ("float32", 18, 37),
    "float64": ("float64", 0, 4095),
}


@pytest.mark.parametrize("expected", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_high_bit_depth_file_equals_its_8_bit_original(encoding, expected):
    dtype, black, white = ENCODINGS[encoding]
    values = (black + expected * ((white - black) / 255)).astype(dtype)
    netpbm = ".ppm" if values.ndim == 3 else ".pgm"
    for suffix in (".tif", ".png", netpbm) if dtype == "uint16" else (".tif",):
        options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == ".tif" else []
        cv2.imwrite(f"a{suffix}", values[..., ::-1] if values.ndim == 3 else values, options)
        assert_close(load_array(f"a{suffix}"), expected)


@pytest.mark.parametrize("missing", [np.nan, np.inf, np.finfo(np.float32).min])
def test_missing_values_do_not_affect_the_range(missing):
    values, expected = GRAY.astype(np.float32) / 255, GRAY.copy()
    values[9], expected[9] = missing, 0
    Image.fromarray(values).save("a.tif")
    assert_close(load_array("a.tif"), expected)


def test_12_bit_color_with_16_bit_alpha():
    alpha, expected = np.full(GRAY.shape, 65535, np.uint16), RGB.copy()
    alpha[9], expected[9] = 0, 255
    cv2.imwrite("a.png", np.dstack([RGB[..., ::-1] * np.uint16(16), alpha]))
    assert_close(load_array("a.png"), expected)


def test_16_bit_color_follows_its_orientation_tag():
    tiff = cv2.imencode(".tif", RGB[..., ::-1] * np.uint16(16))[1].tobytes()
    planar_tag = struct.pack("<HHIHH", 284, 3, 1, 1, 0)  # PlanarConfiguration's default
    write_file("a.tif", tiff.replace(planar_tag, struct.pack("<HHIHH", 274, 3, 1, 6, 0)))
    assert_close(load_array("a.tif"), np.rot90(RGB, -1))
    assert images.inspect_image("a.tif").orientation == 6


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_truncated_16_bit_color_file_is_reported(suffix):
    data = cv2.imencode(suffix, RGB * np.uint16(16))[1].tobytes()
    with pytest.raises(UserError, match="damaged image"):
        images.inspect_image(write_file(f"a{suffix}", data[: len(data) // 2]))


@pytest.mark.parametrize(
    ("array", "tolerance"),
    [
        (RGB / 255, 0),
        (np.where(RGB == 255, 1.08, np.where(RGB == 0, -0.06, RGB / 255)), 0),
        (np.where(RGB == 255, 270.0, RGB), 0),
        (RGB.astype(np.uint16), 0),
        (RGB * np.uint16(257), 0),
        (RGB / 127.5 - 1, 1),
        ((RGB / 255).astype(np.float16), 1),
    ],
    ids=["0..1", "overshoot-1", "overshoot-255", "uint16-8", "uint16-16", "-1..1", "float16"],
)
def test_array_in_any_range_equals_its_8_bit_original(array, tolerance):
    assert_close(images.convert_array(array), RGB, tolerance)


def test_low_contrast_array_in_the_documented_range_is_unchanged():
    assert_close(images.convert_array(RGB // 16 + 100.0), RGB // 16 + 100, 0)


def build_exif(*entries):
    """Return an EXIF block with (tag, type, count, value bytes) entries."""
    fields = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + fields + bytes(4)


ROTATED = (274, 3, 1, b"\x06")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "quarter_turns"),
    [
        (build_exif(ROTATED, (282, 2, 3, b"72")), -1),
        (build_exif((271, 3, 1, b"\x07"), ROTATED, (296, 2, 2, b"x")), -1),
        (build_exif(ROTATED, (34665, 4, 1, b"\xff\xff\xff\x7f")), -1),
        (build_exif(ROTATED, (306, 2, 20, b"\xff\xff")), -1),
        (build_exif((274, 3, 1, b"\x09")), 0),
        (b"Exif\0\0not a TIFF header", 0),
        (b"Exif\0\0II*\0", 0),
    ],
    ids=["text-dpi", "types", "ifd-offset", "value-offset", "orientation-9", "garbage", "short"],
)
def test_malformed_exif_does_not_affect_the_pixels(format, exif, quarter_turns):
    expected = np.rot90(Image.open(io.BytesIO(encode(IMAGE, format))), quarter_turns)
    write_file("a", encode(IMAGE, format, exif=exif))
    assert_close(load_array("a"), expected, 0)
    assert_close(images.convert_pillow_image(Image.open("a")), expected, 0)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_orientation_is_applied_once(format):
    write_file("a", encode(IMAGE, format, exif=build_exif(ROTATED)))
    for image in (Image.open("a"), images.load("a")[0]):
        assert_close(images.convert_pillow_image(image), np.rot90(IMAGE, -1), 0)


JPEG_OPTIONS = [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("suffix", [b"", b"\xff", b"\0\0"])
def test_jpeg_without_end_marker_equals_the_whole_file(options, suffix):
    data = encode(IMAGE, "JPEG", **options)
    write_file("whole.jpg", data), write_file("a.jpg", data[:-2] + suffix)
    assert_close(load_array("a.jpg"), load_array("whole.jpg"), 0)
    assert images.load("a.jpg", min_size=16)[0].size == (24, 16)


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize("fraction", [0.5, 0.7, 0.9, 0.97])
def test_truncated_jpeg_is_reported(options, fraction):
    data = encode(IMAGE, "JPEG", **options)
    write_file("a.jpg", data[: int(len(data) * fraction)])
    for decode in (images.inspect_image, images.load):
        with pytest.raises(UserError, match="a.jpg: damaged image"):
            decode("a.jpg")


def test_check_reports_a_corrupt_heic_image_with_a_valid_thumbnail(cli):
    data = bytearray(encode(IMAGE.resize((384, 256)), "HEIF", thumbnails=[96]))
    for name in ("a", "b", "c"):
        write_file(f"data/labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
        write_file(f"data/images/{name}.heic", bytes(data))
    write_file("data/classes.txt", "person")
    payload_offset = data.index(b"mdat") + 4
    data[payload_offset : payload_offset + 64] = b"\xff" * 64
    thumbnail = Image.open(write_file("data/images/c.heic", bytes(data)))
    assert thumbnail.draft(None, (1, 1)) and thumbnail.load()
    # `check` draws only a few images, so the inspection must find it.
    with pytest.raises(UserError, match="c.heic: damaged image"):
        images.inspect_image("data/images/c.heic")
    _, output, errors = cli("check", "data")
    assert "c.heic: damaged image" in output + errors
