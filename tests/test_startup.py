"""Threads, forks and GPU drivers."""

import json
import os
import re
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import FIXTURES, run_python

import keras_yolo
from keras_yolo import console, startup
from keras_yolo.errors import UserError


def test_stderr_is_restored_after_overlapping_threads(capfd):
    entered, may_exit = threading.Event(), threading.Event()

    def suppress_until_signal():
        with console.suppress_stderr():
            entered.set()
            may_exit.wait()

    thread = threading.Thread(target=suppress_until_signal)
    with console.suppress_stderr():
        thread.start()
        entered.wait()
    os.write(2, b"suppressed")
    may_exit.set()
    thread.join()
    os.write(2, b"visible")
    assert capfd.readouterr().err == "visible"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_keras_after_fork_raises_only_if_the_backend_has_started():
    program = f"""
import os, signal, numpy as np, keras_yolo.models, keras
from keras_yolo import Detector, UserError, load_model
path, image = {str(FIXTURES / "run-format-1")!r}, np.zeros((64, 64, 3), "uint8")

def run_in_child(function):
    if not os.fork():
        signal.alarm(30)
        try:
            function()
            print("ok", flush=True)
        except UserError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

run_in_child(lambda: keras_yolo.startup.raise_if_forked() or keras.ops.ones(9999).numpy())
detector, model = Detector(path), load_model(path)
run_in_child(lambda: detector(image))
run_in_child(lambda: Detector(path))
run_in_child(lambda: model.predict(image[None]))
"""
    before_start, *after_start = run_python("-c", program).stdout.splitlines()
    assert before_start == "ok"
    assert ['"spawn"' in line for line in after_start] == [True] * 3


def build_driver(status=0, version=13_000):
    """Return a mock of libcuda."""

    def get_version(pointer):
        pointer._obj.value = version

    def get_error_name(_, pointer):
        pointer._obj.value = b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"

    return SimpleNamespace(
        cuInit=lambda _: status, cuDriverGetVersion=get_version, cuGetErrorName=get_error_name
    )


@pytest.fixture
def no_gpu(monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: [])
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("driver", "packages", "expected"),
    [
        (build_driver(), ["numpy", "absent-cu12"], 'absent-cu12 are not installed.*".\\[cuda\\]"'),
        (build_driver(), ["numpy"], "LD_LIBRARY_PATH"),
        (build_driver(version=11_080), ["absent-cu12"], "CUDA 11 .* CUDA 12. Update the driver"),
        (build_driver(status=803), [], "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH. Reboot"),
    ],
)
def test_unusable_cuda_gives_the_reason_and_the_fix(
    no_gpu, monkeypatch, driver, packages, expected
):
    monkeypatch.setattr(startup, "_load_nvidia_driver", lambda: driver)
    monkeypatch.setattr(startup, "_list_cuda_packages", lambda: packages)
    assert re.fullmatch(f".*{expected}.*", startup.diagnose_cuda())


@pytest.mark.parametrize(
    ("driver", "visible_devices"),
    [(None, "0"), (build_driver(status=100), "0"), (build_driver(), ""), (build_driver(), "-1")],
)
def test_no_cuda_message_without_a_visible_gpu(no_gpu, monkeypatch, driver, visible_devices):
    monkeypatch.setattr(startup, "_load_nvidia_driver", lambda: driver)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert startup.diagnose_cuda() is None


def test_device_selection_logs_the_cuda_problem(no_gpu, monkeypatch, capsys):
    from keras_yolo.training.distribution.tensorflow_backend import TensorFlowDistribution

    monkeypatch.setattr(startup, "_load_nvidia_driver", build_driver)
    assert TensorFlowDistribution.detect().device == "CPU"
    assert capsys.readouterr().err.count("An NVIDIA driver is installed, but the CPU is used") == 1


def test_only_the_train_command_enables_onednn(monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    program = """
import os, sys
from keras_yolo import cli, startup
startup.read_cpu_flags = lambda: {"avx2"}
if sys.argv[1] == "train":
    cli.main(["train", "--data", "missing"])
else:
    startup.import_keras()
print(os.environ.get("TF_ENABLE_ONEDNN_OPTS"), startup.get_min_batch_size())
"""
    assert run_python("-c", program, "train").stdout.split() == ["1", "2"]
    assert run_python("-c", program, "library").stdout.split() == ["None", "1"]


def write_model_config(path, name):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        config = {"config": {"network": {"config": {"name": name}}}}
        archive.writestr("config.json", json.dumps(config))


@pytest.mark.parametrize(
    ("options", "is_pool_disabled"),
    [
        ({}, False),
        ({"weights": "voc"}, False),
        ({"weights": "imagenet"}, False),
        ({"model": "fast-yolo"}, False),
        ({"model": "yolo", "weights": "coco"}, True),
        ({"weights": "first"}, True),
        ({"weights": "yolov1.weights"}, True),
        ({"weights": "from-darknet"}, True),
        ({"model": "yolo-vgg16"}, True),
    ],
)
def test_only_large_models_train_without_the_memory_pool(options, is_pool_disabled, monkeypatch):
    calls = []
    monkeypatch.setattr(startup, "disable_memory_pool", lambda: calls.append(True))
    write_model_config(Path("first/best.keras"), "yolo")
    write_model_config(Path("from-darknet/best.keras"), "darknet")
    with pytest.raises(UserError, match="missing"):
        keras_yolo.train("missing", **options)
    assert bool(calls) == is_pool_disabled
