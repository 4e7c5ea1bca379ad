"""The ONNX file in ONNX Runtime, OpenVINO and a browser."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
from builders import FIXTURES, PORTRAIT, ROOT, build_small_grid_network, run_python, write_file
from PIL import Image

import keras_yolo
from keras_yolo import Detector, UserError, images
from keras_yolo.exporting import onnx as exporter
from keras_yolo.exporting.tflite import exporter as tflite_exporter
from keras_yolo.inference.runtimes.keras_model import KerasRuntime
from keras_yolo.inference.runtimes.onnx import import_onnxruntime
from keras_yolo.models import DetectionModel, transfer

pytestmark = pytest.mark.xdist_group("onnx")
CLASS_NAMES = ['<b>"a"</b>', "é], b", "c"]


@pytest.fixture(scope="module")
def model():
    small_model = keras_yolo.load_model(FIXTURES / "run-format-1")
    network = transfer.resize_network(small_model.network, "96x64")
    return DetectionModel(network, CLASS_NAMES, score_threshold=0.001, max_detections=5)


@pytest.fixture(scope="module")
def image_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "portrait.png"
    Image.open(PORTRAIT).resize((96, 64)).save(path)
    return path


@pytest.fixture(scope="module")
def path(model, image_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("onnx")
    model.save(directory / "model.keras")
    options = {"onnx": True, "data": image_path.parent, "out": directory}
    exported = keras_yolo.export(directory / "model.keras", **options)
    assert list(exported) == ["onnx"] and exported["onnx"].check.score_error < 1e-5
    return exported["onnx"].path


def assert_detections_equal(actual, expected):
    assert actual.names == expected.names and len(expected) > 1
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.01)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)


def test_file_is_standard_onnx(path):
    proto = onnx.load(path)
    onnx.checker.check_model(proto, full_check=True)
    assert [(each.domain, each.version) for each in proto.opset_import] == [("", 17)]
    assert [output.name for output in proto.graph.output] == ["boxes", "classes", "scores", "count"]


def test_export_restores_the_environment(path):
    assert "TF2ONNX_CATCH_ERRORS" not in os.environ


def test_thresholds_apply_with_and_without_nms(model, path, image_path):
    exporter.write(model, Path("raw.onnx"), "none", False)
    default = Detector(KerasRuntime(model))(image_path)
    score = float(default.scores[2:4].mean())
    for score_threshold, overlap in ((0.001, 0.5), (score, 0.5), (0.001, 0.01)):
        changed = model.with_options(score_threshold=score_threshold, overlap=overlap)
        expected = Detector(KerasRuntime(changed))(image_path)
        assert (list(expected) == list(default)) == ((score_threshold, overlap) == (0.001, 0.5))
        for file in (path, "raw.onnx"):
            detector = Detector(file, score_threshold, overlap=overlap)
            for actual in (detector(image_path), *detector([image_path] * 9)):
                assert_detections_equal(actual, expected)


def compute_max_pair_product(proto):
    """x86 without VNNI sums the products of two adjacent uint8 activations in int16."""
    constants = map(onnx.numpy_helper.to_array, proto.graph.initializer)
    kernels = [
        x.T if x.ndim == 2 else x for x in constants if x.dtype == np.int8 and x.ndim in (2, 4)
    ]
    even_kernels = [x.astype(int) for x in kernels if x.shape[1] % 2 == 0]
    return 255 * max(np.abs(x[:, ::2] + x[:, 1::2]).max() for x in even_kernels)


def test_grid_head_converts(image_path):
    model = DetectionModel(build_small_grid_network(3), CLASS_NAMES, score_threshold=0)
    exporter.write(model, Path("grid.onnx"), "none", True)
    assert_detections_equal(
        Detector("grid.onnx")(image_path), Detector(KerasRuntime(model))(image_path)
    )
    pixels = images.load_resized(image_path, model.size).pixels
    for module, name in ((exporter, "int8.onnx"), (tflite_exporter, "int8.tflite")):
        module.write(model, Path(name), "int8", False, lambda: [pixels])
    assert 2**14 < compute_max_pair_product(onnx.load("int8.onnx")) < 2**15
    session = import_onnxruntime().InferenceSession("int8.onnx")
    [scores] = session.run(["scores"], {"image": pixels[None]})
    expected = Detector("int8.tflite")(pixels).scores[:3]
    assert expected[0] > 5e-4
    np.testing.assert_allclose(np.sort(scores, None)[::-1][:3], expected, rtol=0.1)


def test_file_runs_without_tensorflow_or_telemetry(path, image_path, tmp_path):
    blocked_modules = ["tensorflow", "keras", "onnx", "tf2onnx"]
    program = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}))\n"
    program += "import keras_yolo.__main__"
    home = tmp_path / "home"
    home.mkdir()
    environment = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "ORT_DISABLE_TELEMETRY": ""}
    arguments = ("predict", image_path, "--weights", path, "--json")
    process = run_python("-c", program, *arguments, **environment)
    assert json.loads(process.stdout)["detections"] == list(Detector(path)(image_path))
    assert process.stderr == "" and not os.listdir(home)  # Telemetry stores a device id there.


def run_in_openvino(path, pixels):
    # OpenVINO reports its usage.
    offline_command = ("unshare", "--net", "--map-root-user", sys.executable)
    if not shutil.which("unshare") or subprocess.run([*offline_command, "-V"]).returncode:
        pytest.skip("needs a network namespace")
    np.save("image.npy", pixels[None])
    program = f"""
import numpy as np, openvino
options = {{"INFERENCE_PRECISION_HINT": "f32"}}
compiled = openvino.Core().compile_model({str(path)!r}, "CPU", options)
outputs = compiled(np.load("image.npy"))
np.savez("outputs", **{{name: outputs[name][0] for name in ("boxes", "scores", "classes")}})
"""
    run_python("-c", program, executable=offline_command, HOME=os.getcwd())
    return np.load("outputs.npz")


def test_openvino_gives_the_same_detections(path, image_path):
    actual = run_in_openvino(path, images.load_resized(image_path, "96x64").pixels)
    expected = Detector(path)(image_path)
    np.testing.assert_allclose(actual["boxes"] * [96, 64, 96, 64], expected.boxes, atol=0.01)
    np.testing.assert_allclose(actual["scores"], expected.scores, atol=1e-5)
    np.testing.assert_equal(actual["classes"], expected.classes)


def test_int8_file_has_the_float_files_interface_and_agrees_with_keras(path, image_path, real_data):
    for source in sorted((real_data / "voc2007/JPEGImages").iterdir())[:64]:
        write_file(f"images/{source.name}", source.read_bytes())
    options = {"onnx": True, "quantize": "int8", "size": 160, "data": "images"}
    exported = keras_yolo.export("voc", **options)["onnx"]
    assert exported.quantization == "int8" and exported.check.megabytes < 3
    assert exported.check.agreement > 0.9 and exported.check.score_error < 0.03
    proto = onnx.load(exported.path)
    onnx.checker.check_model(proto, full_check=True)
    actual_types, expected_types = (
        [(each.name, each.type.tensor_type.elem_type) for each in (*graph.input, *graph.output)]
        for graph in (proto.graph, onnx.load(path).graph)
    )
    assert actual_types == expected_types
    op_types = {name: node.op_type for node in proto.graph.node for name in node.output}
    quantized = {op_types[x.input[0]] for x in proto.graph.node if x.op_type == "QuantizeLinear"}
    assert "Relu" in quantized and "Pad" not in quantized
    assert 2**14 < compute_max_pair_product(proto) < 2**15

    pixels = images.load_resized(image_path, 160).pixels
    expected, actual = Detector(exported)(pixels), run_in_openvino(exported.path, pixels)
    assert expected.names[0] == "person" and actual["classes"][0] == expected.classes[0]
    assert actual["scores"][0] == pytest.approx(expected.scores[0], abs=0.05)
    assert len(Detector(exported, score=0.001)(pixels)) > len(expected)


def test_browser_example_gives_the_same_detections(path, image_path):
    from playwright.sync_api import sync_playwright

    directory, chromium = ROOT / "examples/browser", shutil.which("chromium")
    if not chromium or not (directory / "node_modules").is_dir():
        pytest.skip("needs chromium, and `npm install` in examples/browser")
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(origin := f"http://127.0.0.1:{server.server_port}/")
        page.set_input_files("#model", image_path)
        page.get_by_text("is not a keras_yolo export").wait_for()
        page.set_input_files("#image", image_path)
        page.set_input_files("#model", path)
        page.get_by_text("Detections: 5").wait_for()
        lines = page.locator("li").all_text_contents()
        server.shutdown()
    assert all(url.startswith(origin) for url in urls)
    for line, expected in zip(lines, Detector(path)(image_path), strict=True):
        name, score, box = re.fullmatch(r"(.*) (\S+) at (.*)", line).groups()
        assert (name, float(score)) == (expected["class"], round(expected["score"], 2))
        assert json.loads(f"[{box}]") == pytest.approx(expected["box"], abs=0.6)


def test_damaged_and_foreign_files_are_refused(path, image_path, cli):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    for damaged in (bytes(content), path.read_bytes()[:-100], b""):
        with pytest.raises(UserError, match="damaged.onnx: damaged.*again"):
            Detector(write_file("damaged.onnx", damaged))
    options = ("--weights", FIXTURES / "run-format-1", "--data", image_path.parent, "--out", ".")
    for foreign in (b"\xff not protobuf", onnx.ModelProto(ir_version=8).SerializeToString()):
        write_file("model.onnx", foreign)
        assert "is not a keras_yolo export" in cli("export", "--onnx", *options)[2]
        assert Path("model.onnx").read_bytes() == foreign
    exporter.require_own_export(path)


def test_missing_extra_and_quantization_give_messages(path, monkeypatch, cli):
    assert "dynamic applies to --tflite" in cli("export", "--onnx", "--quantize", "dynamic")[2]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for command in (("export", "--onnx"), ("predict", PORTRAIT, "--weights", path)):
        status, _, errors = cli(*command)
        assert status == 2 and 'onnxruntime is not installed. Run pip install ".[onnx]"' in errors
