"""What a GPU would run, run here: under XLA, in float16, and on the JAX backend."""

from dataclasses import replace

import numpy as np
import pytest
from builders import FIXTURES, build_small_grid_network, run_python, write_flat_voc

import keras_yolo
from keras_yolo.models import DetectionModel
from keras_yolo.models.layers import ConvNorm, Gain, PixelScaling

pytestmark = pytest.mark.xdist_group("accelerator path")
# LLVM's optimizations take longer than the few steps that they would speed up.
QUICK_COMPILATION = {
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
}

# Prints the loss terms of two training steps, for each head and each given `jit_compile`.
STEPS = """
import itertools, os, sys
if os.environ["KERAS_BACKEND"] == "jax":
    sys.modules["tensorflow"] = None
import keras, numpy as np
from keras_yolo import load_model
from keras_yolo.training import GridLoss, PyramidLoss, RandomColour
from keras_yolo.training.optimizers import DarknetSGD

random = np.random.default_rng(0)
images = random.integers(256, size=(4, 64, 64, 3)).astype("uint8")
target = np.tile([[0.1, 0.2, 0.5, 0.9, 1], [0.6, 0.6, 0.7, 0.7, 0], [0, 0, 0, 0, -1]], (4, 1, 1))
heads = (("grid.keras", GridLoss), ("pyramid.keras", PyramidLoss))
for jit_compile, (path, loss_class) in itertools.product(sys.argv[1:], heads):
    inputs, loss = keras.Input((64, 64, 3), dtype="uint8"), loss_class()
    model = keras.Model(inputs, load_model(path).network(RandomColour(limit=1)(inputs)))
    optimizer = DarknetSGD(learning_rate=1e-3, global_clipnorm=1)
    model.compile(optimizer, loss, metrics=loss.term_metrics(), jit_compile=jit_compile == "True")
    for _ in range(2):
        print(*model.train_on_batch(images, target.astype("float32")))
"""


def build_reduced_mobilenet(images):
    """One layer of each kind in MobileNet, which as a whole is slower to compile."""
    x = ConvNorm(8, 3, 2, trainable=False)(PixelScaling([1 / 255] * 3, [-0.5] * 3)(images))
    features = {8: ConvNorm(8, 3, 2)(ConvNorm(8, 3, 2)(x))}
    features[16] = ConvNorm(None, 5, 2, trainable=False)(features[8])
    x = ConvNorm(None, 3, 2)(features[16])
    return features | {32: Gain()(x) + ConvNorm(8, activation="linear")(x)}


def test_xla_and_jax_train_as_plain_tensorflow_does():
    DetectionModel(build_small_grid_network(2), ["cat", "dog"]).save("grid.keras")
    pyramid = keras_yolo.build_network(num_classes=2, backbone=build_reduced_mobilenet, size=64)
    DetectionModel(pyramid, ["cat", "dog"]).save("pyramid.keras")
    output = run_python(
        "-c", STEPS, False, True, KERAS_BACKEND="tensorflow", **QUICK_COMPILATION
    ).stdout
    output += run_python("-c", STEPS, True, KERAS_BACKEND="jax", **QUICK_COMPILATION).stdout
    plain, xla, jax = np.array(output.split(), float).reshape(3, 18)
    assert plain[6] < plain[0] and plain[15] < plain[12]
    np.testing.assert_allclose(xla, plain, rtol=0.02, atol=1e-3)
    np.testing.assert_allclose(jax, plain, rtol=0.02, atol=1e-3)


WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import jax, numpy as np, pytest, keras_yolo
from keras_yolo.training import PyramidLoss
from keras_yolo.training.distribution.jax_backend import JaxDistribution, JaxImages

def upload_images(self, pipeline):
    expected, _ = pipeline.build_batch(0)
    pipeline.device_images = JaxImages(pipeline.loader.load_image, pipeline.loader.sizes)
    np.testing.assert_allclose(np.array(pipeline.build_batch(0)[0], int), expected, atol=3)

with pytest.raises(jax.errors.JaxRuntimeError, match="as fractions of the image"):
    float(jax.jit(PyramidLoss())(np.full((1, 1, 5), 9, "f"), np.zeros((1, 84, 14), "f")))
JaxDistribution.upload_images = upload_images
run = keras_yolo.train(weights=sys.argv[1], epochs=20, lr=0.03, out="run")
print(run.best["val_mAP"], keras_yolo.evaluate(run).mAP)
"""


def test_jax_run_converges_and_has_the_same_map_on_tensorflow():
    weights = FIXTURES / "run-format-1"  # XLA takes a minute to compile the default model.
    environment = {"KERAS_BACKEND": "jax", **QUICK_COMPILATION}
    output = run_python("-c", WITHOUT_TENSORFLOW, weights, **environment).stdout
    best, evaluated = map(float, output.split()[-2:])
    assert "JAX" in output and best > 0.3
    assert [evaluated, keras_yolo.evaluate("run").mAP] == pytest.approx([best, best], abs=1e-3)


def use_distribution(monkeypatch, **changes):
    from keras_yolo.workflows import fitting

    distribution = replace(fitting.detect_distribution(), **changes)
    monkeypatch.setattr(fitting, "detect_distribution", lambda: distribution)


def test_the_trainer_under_xla_with_device_rendering_equals_the_cpu_path(monkeypatch):
    from keras_yolo.training.data import pipeline

    options = {"weights": FIXTURES / "run-format-1", "epochs": 2, "batch_size": 4}
    # XLA generates other random numbers, so the color factors are fixed, at 0.71 and 1.3.
    samples = np.array([-0.8, 0.6], "f").reshape(2, 1, 1, 1, 1)
    monkeypatch.setattr("keras.random.uniform", lambda *_: samples)
    use_distribution(monkeypatch, policy="float32")
    expected = keras_yolo.train(write_flat_voc("set", 8), **options).history
    use_distribution(monkeypatch, jit_compile=True, memory_bytes=2**30)
    monkeypatch.delattr(pipeline, "render_layout")
    actual = keras_yolo.train("set", **options).history
    for name in ("box_loss", "class_loss"):
        assert [x[name] for x in actual] == pytest.approx([x[name] for x in expected], rel=0.02)


def test_float16_with_loss_scaling_and_accumulated_batches(monkeypatch, real_data):
    use_distribution(monkeypatch, policy="mixed_float16")
    monkeypatch.setattr("keras_yolo.training.config._PIXELS_PER_STEP", 2 * 96**2)
    weights = real_data / "darknet-golden/small-v0.2.weights"
    run = keras_yolo.train(write_flat_voc("set", 16), weights=weights, epochs=8, batch_size=4)
    assert run.history[-1]["loss"] < run.history[0]["loss"] / 2
    assert run.history[-1]["learning_rate"] == pytest.approx(1e-4)
