"""Train on the demo, then evaluate, export and predict with the trained model."""

import csv
import json
import os
import shutil
import zipfile
from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from builders import ROOT, run_python, write_file
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_yolo
from keras_yolo import Detector, UserError
from keras_yolo.datasets import demo
from keras_yolo.exporting.tflite import flatbuffer

pytestmark = pytest.mark.xdist_group("main job")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The working directory of a first `python train.py`, and what it printed."""
    with chdir(directory := tmp_path_factory.mktemp("first-run")):
        return directory, run_python(
            ROOT / "train.py", "--stage", "detect", "--epochs", 6, HF_HUB_OFFLINE="1"
        )


@pytest.fixture(scope="module")
def run(trained):
    return trained[0] / "runs/detect-yolo-mobile"


@pytest.fixture(scope="module")
def int8(run):
    return keras_yolo.export(run, tflite=True, quantize="int8")["tflite"]


@pytest.fixture(scope="module")
def floats(run, tmp_path_factory):
    return keras_yolo.export(run, quantize="none", out=tmp_path_factory.mktemp("floats"))


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    """Not square and not of the model's size, so that resizing is tested too."""
    directory = tmp_path_factory.mktemp("images")
    for index, sample in enumerate(keras_yolo.open_dataset(demo.NAME).split("test").samples[:9]):
        Image.open(sample.source).resize((320, 240)).save(directory / f"{index}.png")
    return sorted(map(str, directory.iterdir()))


def assert_same(actual, expected, pixels=0.5, scores=0.01):
    """Two lists of detections, as `--json` prints them."""
    assert len(actual) == len(expected) > 0
    for detection in expected:
        assert any(
            other["class"] == detection["class"]
            and other["box"] == pytest.approx(detection["box"], abs=pixels)
            and other["score"] == pytest.approx(detection["score"], abs=scores)
            for other in actual
        ), (detection, actual)


def test_demo_converges_and_logs_its_configuration(trained, run):
    output = trained[1].stdout
    assert all(
        text in output for text in ("demo", "pyramid head", "bundled", "Next: keras-yolo export")
    )
    assert "not the 2016 paper's. For the paper's, pass --model yolo" in output.splitlines()[1]
    assert trained[1].stderr == ""
    history = list(csv.DictReader((run / "history.csv").open()))
    assert [row["epoch"] for row in history] == list("123456")
    best = max(float(row["val_mAP"]) for row in history)
    evaluation = keras_yolo.evaluate(run)
    assert best > 0.8 and evaluation.mAP == pytest.approx(best, abs=1e-4)
    best_row = [row for row in history if float(row["val_mAP"]) == best][-1]
    for name in ("precision", "recall", "mAP50", "mAP50-95"):
        assert float(best_row[f"val_{name}"]) == pytest.approx(evaluation.overall[name], abs=0.01)
    tags = EventAccumulator(str(run / "tensorboard")).Reload().Tags()
    assert {"box_loss", "class_loss", "learning_rate", "val_mAP"} <= set(tags["scalars"])
    assert tags["images"] == ["predictions"]


def test_commands_default_to_the_newest_run(trained, cli):
    os.chdir(trained[0])
    status, output, notes = cli("evaluate", "--json")
    assert status == 0 and "runs/detect-yolo-mobile" in notes
    assert list(json.loads(output)["AP"]) == list(demo.CLASS_NAMES)


def test_the_tflite_contract(int8):
    interpreter = Interpreter(str(int8.path))
    interpreter.allocate_tensors()
    [image] = interpreter.get_input_details()
    assert (image["dtype"], image["shape"].tolist()) == (np.uint8, [1, 224, 224, 3])
    outputs = [
        (o["name"], o["dtype"], o["shape_signature"].tolist())
        for o in interpreter.get_output_details()
    ]
    shapes = {"boxes": [1, 100, 4], "classes": [1, 100], "scores": [1, 100], "count": [1]}
    assert outputs == [(name, np.float32, shape) for name, shape in shapes.items()]
    model = flatbuffer.unpack(int8.path.read_bytes())
    assert len(model.subgraphs) == 1 and not any(code.customCode for code in model.operatorCodes)
    assert zipfile.ZipFile(int8.path).read("labels.txt") == b"circle\nsquare\ntriangle\n"
    assert int8.check.megabytes < 3 and int8.check.keras_mAP - int8.check.mAP < 0.02
    assert int8.check.score_error < 0.03 and int8.check.agreement > 0.95


def test_a_files_display_threshold_does_not_lower_its_map(run, floats):
    assert keras_yolo.evaluate(floats["tflite"], demo.NAME).mAP == pytest.approx(
        keras_yolo.evaluate(run).mAP, abs=1e-3
    )


def test_every_artifact_gives_the_same_detections_in_a_fresh_process(run, floats, image_paths):
    expected, *others = (
        json.loads(
            run_python(
                "-m", "keras_yolo", "predict", image_paths[0], "--weights", weights, "--json"
            ).stdout
        )
        for weights in (run, floats["tflite"].path, floats["saved_model"].path)
    )
    for other in others:
        assert_same(other["detections"], expected["detections"], pixels=0.02, scores=2e-4)


def test_model_predict_in_plain_keras_equals_the_detector(run, image_paths):
    program = f"""
import keras, keras_yolo.models, numpy as np, PIL.Image
model = keras.saving.load_model({str(run / "best.keras")!r})
np.savez("outputs", **model.predict(np.stack([PIL.Image.open(path) for path in {image_paths}])))
"""
    run_python("-c", program)
    actual, expected = np.load("outputs.npz"), Detector(run)(image_paths)
    assert actual["boxes"].shape == (9, 100, 4)
    for row, detections in enumerate(expected):
        assert actual["scores"][row, 0] == pytest.approx(detections.scores[0], abs=0.02)
        assert (
            np.abs(actual["boxes"][row] * ([320, 240] * 2) - detections.boxes[0]).max(1).min() < 2
        )


def test_the_saved_model_needs_tensorflow_alone(floats, image_paths):
    program = f"""
import sys; sys.modules["keras_yolo"] = None
import tensorflow as tf
signatures = tf.saved_model.load({str(floats["saved_model"].path)!r}).signatures
files = tf.stack([tf.io.read_file(path) for path in {image_paths[:2]}])
encoded = signatures["encoded"](files=files)
decoded = signatures["serving_default"](images=tf.stack([tf.io.decode_png(f) for f in files]))
tf.debugging.assert_near(encoded["boxes"], decoded["boxes"], atol=1e-5)
print(encoded["names"][1, 0].numpy().decode())
"""
    assert (
        run_python("-c", program).stdout.strip()
        == Detector(floats["tflite"])(image_paths[1]).names[0]
    )


def test_a_tflite_file_runs_without_tensorflow(int8, image_paths):
    absent = ["tensorflow", "keras", "matplotlib", "yaml", "pycocotools", "filelock", "safetensors"]
    absent.append("tqdm")
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import keras_yolo.__main__"
    process = run_python(
        "-c", program, "predict", *image_paths, "--weights", int8.path, "--json", "--out", "drawn"
    )
    assert [json.loads(line)["image"] for line in process.stdout.splitlines()] == image_paths
    assert process.stderr.startswith("The annotated files")


def test_mediapipe_loads_the_unmodified_file(int8, floats, image_paths):
    if not (executable := os.environ.get("KERAS_YOLO_MEDIAPIPE_PYTHON")):
        pytest.skip("set KERAS_YOLO_MEDIAPIPE_PYTHON to a Python that has mediapipe")
    offline = ("unshare", "--net", "--map-root-user", executable)  # MediaPipe reports its usage.
    # Its own resampling can move an edge, so the close comparison is made without resizing.
    at_size = [f"{index}.png" for index in range(len(image_paths))]
    for image_path, path in zip(image_paths, at_size, strict=True):
        Image.open(image_path).resize((demo.SIZE, demo.SIZE)).save(path)
    for file, paths, pixels, scores in (
        (floats["tflite"], at_size, 2, 0.02),  # It truncates corners and sizes to whole pixels.
        (int8, image_paths, 6, 0.1),
    ):
        script = ROOT / "examples/mediapipe_detector.py"
        lines = run_python(script, file.path, *paths, executable=offline).stdout.splitlines()
        for line, expected_detections in zip(lines, Detector(file)(paths), strict=True):
            # Detections at the threshold may fall on either side of it.
            mediapipe_detections = json.loads(line)
            assert abs(len(mediapipe_detections) - len(expected_detections)) <= 1
            count = int((expected_detections.scores > 0.6).sum()) or 1
            assert_same(
                mediapipe_detections[:count], list(expected_detections)[:count], pixels, scores
            )


def test_without_nms_and_at_another_size(run, image_paths):
    options = {"size": 160, "overlap": 0.3, "score": 0.1, "max_detections": 2}
    with_nms, without = (
        keras_yolo.export(run, tflite=True, quantize="float16", nms=nms, out=str(nms), **options)[
            "tflite"
        ]
        for nms in (True, False)
    )
    shapes = [
        output["shape"].tolist() for output in Interpreter(str(without.path)).get_output_details()
    ]
    assert shapes == [[1, 525, 4], [1, 525, 3]]
    for first, second in zip(
        Detector(with_nms)(image_paths), Detector(without)(image_paths), strict=True
    ):
        assert len(first) <= 2
        assert_same(list(first), list(second))


def test_failing_mode_falls_back_and_failed_export_keeps_previous_file(run, monkeypatch, capsys):
    from keras_yolo.exporting.tflite import exporter as tflite

    write, faulty_modes = tflite.write, ["int8"]

    def write_faulty_file(model, path, mode, *arguments):
        if mode in faulty_modes:  # This copy detects nothing.
            model = keras_yolo.load_model(run)
            for layer in map(model.network.get_layer, model.head.class_layers):
                layer.bias.assign(layer.bias - 20)
        write(model, path, mode, *arguments)

    monkeypatch.setattr(tflite, "write", write_faulty_file)
    file = keras_yolo.export(run, tflite=True, out="out")["tflite"]
    assert file.quantization != "int8" and "int8 fails verification" in capsys.readouterr().out
    previous_content = file.path.read_bytes()

    faulty_modes.append("none")
    with pytest.raises(UserError, match="was not written"):
        keras_yolo.export(run, tflite=True, quantize="none", out="out")
    assert file.path.read_bytes() == previous_content and os.listdir("out") == ["model.tflite"]


def test_predict_overwrites_nothing_and_skips_a_damaged_image(int8, image_paths, cli):
    for index, directory in enumerate(("a", "b")):
        write_file(f"{directory}/same.png", Path(image_paths[index]).read_bytes())
    write_file("b/broken.jpg", "not an image")
    status, _, errors = cli("predict", "a", "b", "--weights", int8.path, "--out", "a")
    assert status == 2 and "broken.jpg: not an image" in errors
    assert Path("a/same.png").read_bytes() == Path(image_paths[0]).read_bytes()
    assert sorted(os.listdir("a")) == ["same-2.png", "same-3.png", "same.png"]


def test_a_video_gives_a_video_and_a_line_for_each_frame(int8, image_paths, cli):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"FFV1"), 10, (320, 240))
    for image_path in image_paths:
        writer.write(cv2.imread(image_path))
    writer.release()
    status, output, _ = cli("predict", "clip.avi", "--weights", int8.path)
    assert status == 0 and "9 frames" in output
    lines = [json.loads(line) for line in Path("predictions/clip.jsonl").read_text().splitlines()]
    for line, expected in zip(lines, Detector(int8)(image_paths), strict=True):
        assert_same(line["detections"], list(expected))
    drawn = cv2.VideoCapture("predictions/clip.mp4")
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (9, 10)


def test_paths_arrays_and_pillow_images_agree(int8, image_paths):
    image = Image.open(image_paths[0])
    from_path, *others = Detector(int8)([image_paths[0], image, np.asarray(image)])
    assert all(list(other) == list(from_path) for other in others)
    assert from_path._repr_jpeg_().startswith(b"\xff\xd8")


def test_truncated_file_is_refused(int8, run):
    for name, source in (("cut.tflite", int8.path), ("cut.keras", run / "best.keras")):
        shutil.copy(source, name)
        os.truncate(name, 100_000)
        with pytest.raises(UserError, match=f"{name}.*again"):
            Detector(name)
