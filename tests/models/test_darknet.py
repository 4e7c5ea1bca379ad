import shutil

import keras
import numpy as np
import pytest
from builders import write_file

from keras_yolo import UserError, load_model
from keras_yolo.models.darknet import cfg as darknet_cfg
from keras_yolo.models.darknet import weights as darknet_weights
from keras_yolo.runs import Options
from keras_yolo.workflows.start import create_initial_network

POOL = "[maxpool]\nsize=2\nstride=2\n"


def format_conv(filters, size=3, stride=1):
    options = f"batch_normalize=1\nfilters={filters}\nsize={size}\nstride={stride}\npad=1"
    return f"[convolutional]\n{options}\nactivation=leaky\n"


def format_net(body, size=448):
    return f"[net]\nwidth={size}\nheight={size}\nchannels=3\n{body}"


def format_detection_layers(boxes):
    dense = f"[connected]\noutput={49 * (20 + 5 * boxes)}\nactivation=linear\n"
    return f"{dense}[detection]\nclasses=20\nside=7\nnum={boxes}\nsqrt=1\n"


SIX = "".join(format_conv(16 * 2**n) + POOL for n in range(6))
TINY = format_net(SIX + format_conv(1024) + format_conv(256) + format_detection_layers(2))
FULL = format_net(
    format_conv(64, 7, 2) + POOL + format_conv(192) + POOL
    + format_conv(128, 1) + format_conv(256) + format_conv(256, 1) + format_conv(512) + POOL
    + (format_conv(256, 1) + format_conv(512)) * 4 + format_conv(512, 1) + format_conv(1024) + POOL
    + (format_conv(512, 1) + format_conv(1024)) * 2
    + format_conv(1024) + format_conv(1024, 3, 2) + format_conv(1024) * 2
    + "[local]\nsize=3\nstride=1\npad=1\nfilters=256\nactivation=leaky\n[dropout]\nprobability=.5\n"
    + format_detection_layers(3)
)  # fmt: skip


@pytest.fixture
def golden(real_data):
    return real_data / "darknet-golden"


def compute_darknet_output(model, image):
    output = model.network(image[None].astype("float32")).numpy()[0]
    flat = np.empty(output.size)
    flat[darknet_weights.compute_cell_order(*output.shape[1:], len(model.class_names))] = output
    return flat


@pytest.mark.parametrize("header", ["v0.1", "v0.2"])
def test_output_equals_darknets(golden, header):
    expected = np.load(golden / "network.npz")
    model = load_model(golden / f"small-{header}.weights")
    np.testing.assert_allclose(
        compute_darknet_output(model, expected["image"]), expected["output"], atol=1e-5
    )
    model.save("copy.keras")
    np.testing.assert_allclose(
        compute_darknet_output(load_model("copy.keras"), expected["image"]),
        expected["output"],
        atol=1e-5,
    )


def test_oldest_header_and_crop_layer_are_read():
    body = "[crop]\ncrop_width=2\ncrop_height=2\n[connected]\noutput=6\nactivation=linear\n"
    write_file(
        "old.cfg", format_net(body + "[detection]\nclasses=1\nside=1\nnum=1\nsqrt=1", size=4)
    )
    matrix = np.arange(72, dtype="f").reshape(12, 6)  # stored as inputs by outputs
    write_file(
        "old.weights", np.array([0.01, 0.9, 0.0005, 0, *[1] * 6, *matrix.flat], "<f4").tobytes()
    )
    image = np.arange(12).reshape(2, 2, 3) * 20
    expected = (image.transpose(2, 0, 1).ravel() / 127.5 - 1) @ matrix + 1
    np.testing.assert_allclose(
        compute_darknet_output(load_model("old.weights"), image), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("text", "parameters"), [(FULL, 197_328_243), (TINY, 27_099_950)], ids=["full", "tiny"]
)
def test_released_networks_have_the_published_parameter_counts(text, parameters):
    with keras.StatelessScope(initialize_variables=False):
        assert (
            darknet_cfg.build_network(write_file("net.cfg", text))[0].count_params() == parameters
        )


@pytest.mark.parametrize("change", [lambda b: b[:-4], lambda b: b + bytes(4), lambda b: b[:3]])
def test_a_file_of_the_wrong_length_is_refused(golden, change):
    shutil.copy(golden / "small.cfg", "net.cfg")
    with pytest.raises(UserError, match="net.weights: has .* bytes"):
        load_model(write_file("net.weights", change((golden / "small-v0.2.weights").read_bytes())))


def test_a_later_yolo_is_refused():
    write_file("v3.cfg", format_net(format_conv(8) + "[yolo]\nclasses=80"))
    with pytest.raises(UserError, match=r"\[yolo\] belongs to a later YOLO"):
        load_model(write_file("v3.weights", bytes(99)))


def test_a_backbone_file_initializes_a_paper_network_with_its_norms_folded():
    network, _ = darknet_cfg.build_network(
        write_file("six.cfg", format_net(SIX + "[avgpool]\n[softmax]", size=64))
    )
    random, values = np.random.default_rng(0), []
    for layer in (layer for layer in network.layers if layer.weights):
        values += [
            random.uniform(0.5, 1, 4 * layer.filters),
            random.normal(0, 0.05, np.prod(layer.kernel.shape)),
        ]
    path = write_file(
        "six.weights",
        np.array([0, 1, 0, 0], "<i4").tobytes() + np.concatenate(values).astype("<f4").tobytes(),
    )

    start = create_initial_network(Options(stage="detect", weights=str(path), size=64), ["cat"])
    backbone = keras.Model(start.network.input, start.network.get_layer("backbone_pool6").output)
    image = random.uniform(0, 255, (1, 64, 64, 3))
    assert start.network.name == "fast-yolo"
    np.testing.assert_allclose(
        backbone(image), darknet_weights.load_weights(path).network(image), rtol=1e-3, atol=1e-3
    )
    with pytest.raises(UserError, match="not a whole detector"):
        load_model(path)
