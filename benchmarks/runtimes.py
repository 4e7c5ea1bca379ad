"""One image at 448: our network in each runtime, and with 80 classes against the peers."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.bench import (
    Bench,
    Timer,
    compare_timings,
    create_timer,
    format_range,
    measure_rounds,
    print_result,
)
from keras_yolo import images, parallel


def run(bench: Bench) -> None:
    image = images.load_resized(min((bench.data / "voc2007/JPEGImages").iterdir()), 448).pixels
    np.save("image.npy", image)
    _compare_runtimes(bench, image)
    path = bench.export_int8("coco", 448, "tflite")
    _measure_postprocessing(path, image)
    peer_timers = bench.create_peer_timers("time_network", bench.export_peers(80), 10)
    compare_timings("80 classes", _create_timer(path.read_bytes(), image), peer_timers)


def _compare_runtimes(bench: Bench, image: np.ndarray) -> None:
    floats = bench.export_model("voc", "float", "--tflite", "--onnx", "--quantize", "none")
    tflite_directories = (bench.export_int8("voc", 448, "tflite").parent, floats)
    onnx_directories = (bench.export_int8("voc", 448, "onnx").parent, floats)
    timers = {
        f"{directory} in LiteRT": _create_timer((directory / "model.tflite").read_bytes(), image)
        for directory in tflite_directories
    }
    if bench.peers:
        names = [f"{x}/model.onnx{end}" for x in onnx_directories for end in ("", " in OpenVINO")]
        timers |= bench.create_peer_timers("time_network", names, 30, "image.npy")
    for name, seconds in measure_rounds(timers, 7).items():
        print_result(name, format_range(1000 * seconds, " ms"))


def _measure_postprocessing(path: Path, image: np.ndarray) -> None:
    """Time the file against a copy that ends after its last convolutions."""
    from keras_yolo.exporting.tflite import flatbuffer

    model = flatbuffer.unpack(content := path.read_bytes())
    graph, (network, _) = model.subgraphs[0], flatbuffer.split_operators(model)
    consumed = {index for operator in network for index in operator.inputs}
    graph.operators, model.signatureDefs = network, []
    graph.outputs = [index for each in network for index in each.outputs if index not in consumed]
    contents = {"whole": content, "network": flatbuffer.pack(model)}
    seconds = measure_rounds({k: _create_timer(x, image, 5) for k, x in contents.items()}, 60)
    shares = np.quantile(1 - seconds["network"] / seconds["whole"], (0.5, 0.25, 0.75))
    print_result("decoding and NMS", "{:.1%} (quartiles {:.1%} and {:.1%})".format(*shares))


def _create_timer(content: bytes, image: np.ndarray, repeat_count: int = 30) -> Timer:
    thread_count = parallel.count_usable_cores(max_count=4)
    interpreter = Interpreter(model_content=content, num_threads=thread_count)
    interpreter.allocate_tensors()

    def invoke() -> None:
        interpreter.set_tensor(input_index, image[None])
        interpreter.invoke()

    input_index = interpreter.get_input_details()[0]["index"]
    return create_timer(invoke, repeat_count)
