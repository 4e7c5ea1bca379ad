"""Runs that are stopped, fail or are distributed over devices."""

import csv
import errno
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from builders import (
    FIXTURES,
    ROOT,
    build_small_grid_network,
    prepare_tfds_voc,
    run_python,
    write_flat_voc,
)
from safetensors.numpy import load_file

import keras_yolo
from keras_yolo import UserError
from keras_yolo.models import DetectionModel
from keras_yolo.runs import Run
from keras_yolo.training import checkpoint

pytestmark = pytest.mark.xdist_group("survival")
SMALL = ("--data", "set", "--weights", "tiny.keras", "--batch-size", "4", "--epochs", "6")
SMALL += ("--seed", "3")


def read_history(run):
    rows = csv.DictReader(Path(run, "history.csv").read_text().splitlines())
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def start_training(*arguments, **environment):
    command = [sys.executable, ROOT / "train.py", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)


def wait_until_exists(path, process):
    while not os.path.exists(path):
        assert process.poll() is None
        time.sleep(0.02)


def test_resuming_after_a_kill_and_a_full_disk_equals_an_uninterrupted_run(cli, monkeypatch):
    write_flat_voc("set", 14)
    model = keras_yolo.load_model(FIXTURES / "run-format-1")
    model.network.get_layer("backbone_conv0").trainable = False  # as in the default model
    model.save("tiny.keras")
    # TensorFlow is imported before the command starts, as here, so both use the same kernels.
    command = (sys.executable, "-c", "import keras_yolo.models, keras_yolo.__main__", "train")
    process = subprocess.Popen(
        [*command, *SMALL, "--out", "interrupted"], stdout=subprocess.DEVNULL
    )
    wait_until_exists("interrupted/state.safetensors", process)
    process.kill(), process.wait()
    assert len(checkpoint.read_history(Run("interrupted").state)) < 6

    def fail_with_full_disk(_, path, __):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("keras_yolo.training.checkpoint.save_file", fail_with_full_disk)
        status, _, errors = cli("train", "--resume", "--out", "interrupted")
    assert status == 2 and "No space left" in errors and "--resume" in errors

    assert (
        cli("train", "--resume", "--out", "interrupted")[0]
        == cli("train", *SMALL, "--out", "reference")[0]
        == 0
    )
    assert (
        read_history("interrupted") == read_history("reference")
        and len(read_history("reference")) == 6
    )
    np.testing.assert_equal(
        load_file("interrupted/state.safetensors"), load_file("reference/state.safetensors")
    )

    status, _, errors = cli("train", "--resume", "--out", "reference", "--epochs", 5)
    assert status == 2 and "--epochs 5 does not extend" in errors
    status, _, errors = cli("train", "--resume", "--out", "reference", "--no-flip")
    assert status == 2 and "--no-flip contradicts" in errors
    with Run("reference").locked():
        assert "another training" in cli("train", "--resume", "--out", "reference")[2]
    os.rename("set", "moved")
    assert cli("train", "--resume", "--out", "reference", "--data", "moved")[0] == 0
    assert Run("reference").read_settings().options.data == [os.path.abspath("moved")]
    other_images = write_flat_voc("other", 14)
    assert (
        "have changed" in cli("train", "--resume", "--out", "reference", "--data", other_images)[2]
    )
    write_flat_voc("moved", 30)
    assert "have changed" in cli("train", "--resume", "--out", "reference")[2]


def test_divergence_stops_the_run_and_names_the_fix():
    with pytest.raises(UserError, match="diverged.*`lr=0.001`"):
        keras_yolo.train(
            write_flat_voc("set", 8),
            model="fast-yolo",
            size=64,
            epochs=3,
            batch_size=2,
            lr=1e12,
            out="run",
        )
    assert not Run("run").best.exists()


def test_running_out_of_memory_names_the_fix(monkeypatch):
    import tensorflow as tf

    def raise_exhausted(*_, **__):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr("keras.Model.fit", raise_exhausted)
    with pytest.raises(UserError, match="Out of memory.*`batch_size=2`"):
        keras_yolo.train(write_flat_voc("set", 8), size=64, batch_size=4)


# Each replica samples its own colors, so the comparison disables them.
ONE_UPDATE_OPTIONS = {"val_split": "all", "weights": "grid.keras", "epochs": 1, "color_jitter": 0}
ONE_UPDATE = f"""
import sys, tensorflow as tf
cpus = [tf.config.LogicalDeviceConfiguration()] * int(sys.argv[1])
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], cpus)
import keras_yolo
from keras_yolo.training.distribution import tensorflow_backend
tensorflow_backend._select_cpu_policy = lambda: "float32"
keras_yolo.train("set", out=sys.argv[2], **{ONE_UPDATE_OPTIONS})
"""


def create_cluster(worker_count=2):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(worker_count)
        ]
        workers = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    return [
        {
            "TF_CONFIG": json.dumps(
                {"cluster": {"worker": workers}, "task": {"type": "worker", "index": n}}
            )
        }
        for n in range(worker_count)
    ]


def test_two_devices_and_two_workers_make_the_update_of_one_device(monkeypatch):
    write_flat_voc("set", 4)
    DetectionModel(build_small_grid_network(2), ["cat", "dog"]).save("grid.keras")
    backend = "keras_yolo.training.distribution.tensorflow_backend"
    monkeypatch.setattr(f"{backend}._select_cpu_policy", lambda: "float32")
    keras_yolo.train("set", out="one", **ONE_UPDATE_OPTIONS)
    assert "2 replicas" in run_python("-c", ONE_UPDATE, 2, "devices").stdout
    chief, other = create_cluster()
    worker = subprocess.Popen(
        [sys.executable, "-c", ONE_UPDATE, "1", "workers"], env=os.environ | other
    )
    try:
        assert "2 replicas" in run_python("-c", ONE_UPDATE, 1, "workers", **chief).stdout
        assert worker.wait(60) == 0
    finally:
        worker.kill()
    expected = load_file("one/state.safetensors")
    for run in ("devices", "workers"):
        state = load_file(f"{run}/state.safetensors")
        assert float(read_history(run)[0]["loss"]) == pytest.approx(
            float(read_history("one")[0]["loss"]), rel=1e-4
        )
        # After one step, the optimizer's momentum is the update itself.
        for key in (key for key in expected if key.startswith("optimizer")):
            scale = np.abs(expected[key]).max()
            assert scale > 0 and np.abs(state[key] - expected[key]).max() < 1e-3 * scale


def test_a_worker_trains_on_a_tfds_dataset(tmp_path, monkeypatch):
    prepare_tfds_voc(tmp_path, monkeypatch)
    arguments = ("--data", "tfds:voc/2007", "--weights", FIXTURES / "run-format-1", "--epochs", 1)
    run_python(ROOT / "train.py", *arguments, "--out", "run", **create_cluster(1)[0])
    assert len(read_history("run")) == 1


def test_the_job_resumes_after_a_worker_is_killed():
    write_flat_voc("set", 14)
    options = ("--data", "set", "--weights", FIXTURES / "run-format-1", "--batch-size", "4")
    options += ("--epochs", "12", "--out", "run")
    workers = [start_training(*options, **config) for config in create_cluster()]
    try:
        wait_until_exists("run/state.safetensors", workers[0])
        for worker in reversed(workers):  # A scheduler stops the rest when one dies.
            worker.kill(), worker.wait()
        assert len(checkpoint.read_history(Run("run").state)) < 12
        workers = [
            start_training("--resume", "--out", "run", **config) for config in create_cluster()
        ]
        assert [worker.wait(400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    assert [int(row["epoch"]) for row in read_history("run")] == list(range(1, 13))
