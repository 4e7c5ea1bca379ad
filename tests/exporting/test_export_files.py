"""What an export may replace, and how damaged files and failed writes are reported."""

import os
import resource
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from builders import FIXTURES, PORTRAIT, write_file
from PIL import ExifTags, Image

import keras_yolo
from keras_yolo import Detector, files, images, presets
from keras_yolo.exporting.image_decoding import decode_image
from keras_yolo.models.backbones import get_backbone, pretrained

pytestmark = pytest.mark.xdist_group("export files")
WEIGHTS = FIXTURES / "run-format-1/best.keras"


@pytest.fixture(scope="module")
def images_directory(tmp_path_factory):
    return Path(shutil.copy(PORTRAIT, tmp_path_factory.mktemp("images"))).parent


@pytest.fixture(scope="module")
def exports(tmp_path_factory, images_directory):
    """A directory with both exports. The second replaced a SavedModel from 0.2.0."""
    directory = tmp_path_factory.mktemp("exports")
    shutil.unpack_archive(FIXTURES / "saved-model-0.2.0.tar.xz", directory)
    keras_yolo.export(WEIGHTS, quantize="none", score=0.001, data=images_directory, out=directory)
    assert sorted(os.listdir(directory)) == ["model.tflite", "saved_model"]
    return directory


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("existing", ["tflite", "saved model", "own export with a user's file"])
def test_export_replaces_only_own_exports(existing, exports, images_directory, cli):
    if existing == "tflite":
        write_file("out/model.tflite", b"\x1c\0\0\0TFL3 of another project")
    elif existing == "saved model":
        tf.saved_model.save(tf.Module(), "out/saved_model")
    else:
        shutil.copytree(exports, "out")
        write_file("out/saved_model/assets.extra/tf_serving_warmup_requests", "requests")
    previous_files = read_tree("out")
    status, _, errors = cli(
        "export", "--weights", WEIGHTS, "--data", images_directory, "--out", "out"
    )
    assert status == 2 and "choose another output directory" in errors
    assert read_tree("out") == previous_files


@pytest.mark.parametrize("file_name", ["", "saved_model.pb"], ids=["file", "directory"])
def test_concurrent_writers_publish_their_own_content(file_name):
    path = Path("out/model")
    with files.write_atomically(path) as first:
        write_file(first / file_name, "first")
        with files.write_atomically(path) as second:
            write_file(second / file_name, "second")
        assert (path / file_name).read_text() == "second"
    assert (path / file_name).read_text() == "first" and os.listdir("out") == ["model"]


@pytest.mark.parametrize("name", ["voc.keras", "model.tflite"])
def test_zeroed_block_is_refused(name, exports, cli):
    source = (presets.BUNDLED_DIRECTORY if name == "voc.keras" else exports) / name
    content = bytearray(source.read_bytes())
    start, size = len(content) // 2, min(2**16, len(content) // 8)
    content[start : start + size] = bytes(size)
    status, _, errors = cli("predict", PORTRAIT, "--weights", write_file(name, bytes(content)))
    assert status == 2 and name in errors and "CRC mismatch" in errors


@pytest.mark.parametrize("pattern", ["variables.data-*", "variables.index", "saved_model.pb"])
def test_truncated_saved_model_is_refused(pattern, exports, cli):
    [path] = Path(shutil.copytree(exports / "saved_model", "copy")).rglob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    status, _, errors = cli("predict", PORTRAIT, "--weights", "copy")
    assert status == 2 and "copy: damaged" in errors


def test_failed_write_names_the_file_and_the_cause(images_directory, cli):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))  # fails as a full disk does
    try:
        status, _, errors = cli(
            *("export", "--saved-model", "--weights", WEIGHTS),
            *("--data", images_directory, "--out", "out"),
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "out/saved_model: File too large" in errors
    assert os.listdir("out") == []


def save_variants():
    """Yield image files in every EXIF orientation and byte order, and with transparency."""
    image = Image.open(PORTRAIT).resize((100, 120))
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif.update({ExifTags.Base.Make: "camera", ExifTags.Base.Orientation: orientation})
        for name in (f"{orientation}.jpg", f"{orientation}.png"):
            image.save(name, exif=exif)
            yield name
    image.save("truncated-exif.jpg", exif=exif.tobytes()[:15])
    image.quantize(8).save("palette.png", transparency=0)
    image.save("plain.bmp")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save("rgba.png")
    image.convert("LA").save("gray.png")
    yield from ("truncated-exif.jpg", "palette.png", "plain.bmp", "rgba.png", "gray.png")
    yield from save_16_bit_and_gif_variants()


def save_16_bit_and_gif_variants():
    """Yield 16-bit PNG files of each value range and channel count, and GIF files."""
    image = Image.open(PORTRAIT).resize((100, 120))
    rgba = np.dstack([image, Image.linear_gradient("L").resize(image.size)]).astype(np.uint16)
    ranges = {"8": rgba, "12": rgba * 16, "16": rgba * 257, "narrow": rgba * 3 + 30_000}
    for name, values in ranges.items():
        for channel_count in (1, 3, 4):
            cv2.imwrite(path := f"{name}-{channel_count}.png", values[..., :channel_count])
            yield path
    Image.fromarray(ranges["16"][..., 0]).save("key.png", transparency=int(ranges["16"][0, 0, 0]))
    frame = image.quantize(8)
    frame.save("opaque.gif")
    frame.save("transparent.gif", transparency=2, comment="x" * 300)
    frame.save("local.gif", transparency=1, include_color_table=True)
    frame.save("animated.gif", transparency=3, append_images=[frame.rotate(90)], loop=0)
    yield from ("key.png", "opaque.gif", "transparent.gif", "local.gif", "animated.gif")


def test_graph_decodes_16_bit_and_gif_pixels_like_the_detector():
    for path in save_16_bit_and_gif_variants():
        actual = decode_image(tf.constant(Path(path).read_bytes()))
        np.testing.assert_allclose(actual, np.int32(images.load(path)[0]), atol=1, err_msg=path)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_encoded_signature_equals_detector(exports):
    paths = list(save_variants())
    signature = tf.saved_model.load(exports / "saved_model").signatures["encoded"]
    outputs = signature(files=tf.constant([Path(path).read_bytes() for path in paths]))
    for index, expected in enumerate(Detector(exports / "model.tflite")(paths)):
        actual_scores = outputs["scores"][index, :10]
        np.testing.assert_allclose(actual_scores, expected.scores[:10], 0.01, err_msg=paths[index])
    gif = Path("opaque.gif").read_bytes()
    wider_canvas = gif[:6] + (200).to_bytes(2, "little") + gif[8:]
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fill its canvas"):
        signature(files=tf.constant([wider_canvas]))


def test_hub_download_is_pinned_to_a_commit(monkeypatch):
    import huggingface_hub

    revisions = []

    def record_revision(*_, revision=None, **__):
        revisions.append(revision)
        return pretrained.FILE_NAME

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", record_revision)
    for spec in map(get_backbone, presets.BACKBONES):
        if spec.weights:
            pretrained.download_weights(spec.weights)
    assert [len(bytes.fromhex(x)) for x in revisions] == [20] * 4
