import struct
import zlib

import numpy as np
import pytest
from builders import write_file, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_yolo import UserError, boxes, images

ORANGE = (220, 120, 30)


def read_color(path):
    return np.asarray(images.load(path)[0])[4, 4].tolist()


@pytest.mark.parametrize(
    ("mode", "format"),
    [("RGB", "PNG"), ("CMYK", "JPEG"), ("RGBA", "WEBP"), ("RGB", "HEIF"), ("CMYK", "TIFF")],
)
def test_content_selects_the_decoder_and_colors_are_preserved(mode, format):
    Image.new("RGB", (64, 64), ORANGE).convert(mode).save("a.jpg", format)
    assert read_color("a.jpg") == pytest.approx(ORANGE, abs=4)


def test_gray_16_bit_and_transparency():
    Image.new("L", (8, 8), 90).save("gray.png")
    Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)).save("deep.png")
    Image.new("RGBA", (8, 8), (9, 9, 9, 0)).save("clear.png")
    assert read_color("gray.png") == read_color("deep.png") == [90] * 3
    assert read_color("clear.png") == [255] * 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_transforms_pixels_and_boxes_equally(orientation, format):
    stored = np.zeros((80, 160, 3), np.uint8)
    stored[8:24, 16:64] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save("a", format, exif=exif.tobytes())
    image, size = images.load("a")
    assert (
        image.size
        == size
        == images.inspect_image("a").size
        == ((80, 160) if orientation > 4 else (160, 80))
    )
    moved = boxes.apply_orientation(
        np.array([[0.1, 0.1, 0.4, 0.3]]), orientation
    ) * boxes.compute_pixel_scale(size)
    assert image.convert("L").point(lambda x: 255 * (x > 128)).getbbox() == pytest.approx(
        moved[0], abs=1
    )


@pytest.mark.parametrize("name", ["stripes.png", "stripes.jpg"])
def test_large_images_do_not_alias(name):
    stripes = np.tile(np.array([0, 0, 255], np.uint8), (1001, 667))
    Image.fromarray(stripes).save(name, quality=95)
    resized = images.load_resized(name, 128)
    assert resized.full_size == (2001, 1001)
    assert resized.pixels.std() < 4 and resized.pixels.mean() == pytest.approx(85, abs=3)


@pytest.mark.parametrize("length", [12_000, 100_000])
def test_a_decompression_bomb_is_refused_from_its_header(length):
    png = bytearray(write_image("bomb.png").read_bytes())
    png[16:24] = struct.pack(">II", length, length)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(UserError, match="bomb.png.*megapixels"):
        images.inspect_image(write_file("bomb.png", bytes(png)))


def test_formats_that_start_other_programs_are_not_opened():
    with pytest.raises(UserError, match="not an image"):
        images.load(write_image("a.jpg", format="EPS"))


def test_array_with_wrong_shape_or_dtype_is_refused():
    for array in (np.full((8, 8, 3), "a"), np.zeros((3, 8, 8), np.uint8)):
        with pytest.raises(UserError, match="An image array has"):
            images.convert_array(array)


whole_pixel_boxes = st.lists(st.integers(0, 12), min_size=4, max_size=4)


@given(whole_pixel_boxes, whole_pixel_boxes)
def test_iou_equals_counting_pixels(first, second):
    pair = boxes.sort_corners(boxes.as_boxes([first, second]))
    masks = np.zeros((2, 12, 12), bool)
    for mask, (left, top, right, bottom) in zip(masks, pair.astype(int), strict=True):
        mask[top:bottom, left:right] = True
    counted = masks.all(0).sum() / max(masks.any(0).sum(), 1)
    assert boxes.compute_iou(pair[:1], pair[1:]).item() == pytest.approx(counted)
