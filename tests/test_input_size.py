import numpy as np
import pytest
from PIL import ExifTags, Image

from keras_yolo import UserError, images
from keras_yolo.input_size import InputSize, parse_size


@pytest.mark.parametrize("size", ["640x384", "640X384", " 640×384", (384, 640), [384, 640]])
def test_text_is_width_first_and_a_pair_is_height_first(size):
    parsed = parse_size(size)
    assert (parsed.height, parsed.width, parsed.to_option()) == (384, 640, "640x384")


@pytest.mark.parametrize("size", [128, np.int64(128), "128", "128x128", (128, 128)])
def test_square_size_is_stored_as_one_number(size):
    assert parse_size(size).to_option() == 128


@pytest.mark.parametrize(
    "size", [0, 100, 8192, 128.0, True, "", "x", "640x", "640x100", "640,384", (64,), (64, 64, 3)]
)
def test_invalid_size_is_refused(size):
    with pytest.raises(UserError, match="`size"):
        parse_size(size)


@pytest.mark.parametrize("resize", [images.resize_image, images.resize_frame])
@pytest.mark.parametrize("axis", [0, 1])
def test_antialiasing_is_chosen_by_axis(resize, axis):
    stripes = np.zeros((256, 256, 3), np.uint8)
    np.moveaxis(stripes, axis, 0)[::4] = 255
    size = InputSize(*np.roll([64, 256], axis).tolist())
    resized = resize(stripes, size)
    assert resized.shape == (*size, 3) and resized.mean() == pytest.approx(64, abs=2)


@pytest.mark.parametrize(("orientation", "stored_size"), [(1, (1024, 256)), (6, (256, 1024))])
def test_reduced_jpeg_decode_covers_a_wide_input(orientation, stored_size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", stored_size).save("wide.jpg", exif=exif)
    image, full_size = images.load("wide.jpg", min_size="256x64")
    assert (image.size, full_size) == ((256, 64), (1024, 256))
