"""Translating the calibrated int8 TFLite graph to ONNX's quantize-dequantize form."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import tf2onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from keras_yolo.exporting.tflite import flatbuffer

_QUANTIZATION_OPS = ("QuantizeLinear", "DequantizeLinear")
_INTEGER_OUTPUTS = ("classes", "count")
_MAX_PAIR_SUM = 127  # Rounding adds 1 at most, and 128 * 255 fits int16.


def convert_graph(tflite_graph: schema.ModelT, opset: int) -> onnx.ModelProto:
    """Return `tflite_graph` as an ONNX model at `opset`, with the outputs of the float32 file."""
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "model.tflite")).write_bytes(flatbuffer.pack(tflite_graph))
        proto, _ = tf2onnx.convert.from_tflite(str(path), opset=opset)
    _make_activations_unsigned(proto.graph)
    _fold_padding(proto.graph)
    _limit_weight_pairs(proto.graph)
    _cast_integer_outputs(proto.graph)
    _remove_unused_nodes(proto.graph)
    del proto.graph.value_info[:]  # It has the earlier types and shapes.
    return proto


def _make_activations_unsigned(graph: onnx.GraphProto) -> None:
    """x86's int8 kernels multiply uint8 activations by int8 weights."""
    constants = {each.name: each for each in graph.initializer}
    for node in graph.node:
        if node.op_type in _QUANTIZATION_OPS and node.input[0] not in constants:
            zero_point = numpy_helper.to_array(constants[node.input[2]]).item() + 128
            name = node.input[2] = f"uint8_{zero_point}"
            if name not in constants:
                constants[name] = numpy_helper.from_array(np.array(zero_point, np.uint8), name)
                graph.initializer.append(constants[name])


def _fold_padding(graph: onnx.GraphProto) -> None:
    """Move each Pad into the convolution after it, which OpenVINO otherwise runs in float."""
    constants = {each.name: each for each in graph.initializer}
    producers = {name: node for node in graph.node for name in node.output}
    for conv in (node for node in graph.node if node.op_type == "Conv"):
        chain = [conv]  # from the convolution back to the operator that computes its input
        while len(chain) == 1 or chain[-1].op_type in (*_QUANTIZATION_OPS, "Transpose"):
            chain.append(producers[chain[-1].input[0]])
        match [node.op_type for node in chain[1:]]:
            case ["DequantizeLinear", "QuantizeLinear", "Pad"]:
                axis_order = [0, 1, 2, 3]
            case ["DequantizeLinear", "Transpose", "QuantizeLinear", "Pad"]:
                axis_order = [0, 3, 1, 2]
            case _:
                continue
        *_, consumer, _quantize, pad = chain
        widths = numpy_helper.to_array(constants[pad.input[1]]).reshape(2, 4)[:, axis_order]
        is_zero_padding = len(pad.input) == 2 and not pad.attribute and not widths[:, :2].any()
        is_shared = sum(consumer.output[0] in node.input for node in graph.node) > 1
        if not is_zero_padding or (consumer is not conv and is_shared):
            continue
        attributes = {each.name: each for each in conv.attribute}
        if "pads" not in attributes:
            attributes["pads"] = conv.attribute.add()
            attributes["pads"].CopyFrom(helper.make_attribute("pads", [0] * 4))
        attributes["pads"].ints[:] = (attributes["pads"].ints + widths[:, 2:].ravel()).tolist()
        # TFLite's Pad keeps the scale, so the tensor before it replaces the one after it.
        consumer.input[0] = producers[pad.input[0]].input[0]


def _limit_weight_pairs(graph: onnx.GraphProto) -> None:
    """Give fewer weight levels to each output channel whose products could saturate int16.

    Without VNNI, x86 sums the products of two adjacent input channels in int16. Pixels, and
    activations with a zero point near 128, would saturate that sum on ordinary images.
    """
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    producers = {name: node for node in graph.node for name in node.output}
    for layer in (node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")):
        inputs = [producers[name] for name in layer.input if name in producers]
        if [node.op_type for node in inputs] != ["DequantizeLinear"] * len(layer.input):
            continue
        kernel, kernel_scales = (constants[name] for name in inputs[1].input[:2])
        kernel = kernel if kernel.ndim == 4 else kernel.T  # (out, in, ...)
        if kernel.shape[1] == 1:  # A depthwise convolution sums in int32.
            continue
        max_sums = _compute_pair_sums(kernel).reshape(kernel_scales.size, -1).max(1)
        factors = np.maximum(max_sums / _MAX_PAIR_SUM, 1).astype(np.float32)
        for node in inputs[1:]:  # the kernel and the bias
            values, scales = (constants[name] for name in node.input[:2])
            rescaled = (_divide_weights(values, factors), (scales * factors).reshape(scales.shape))
            for index, array in enumerate(rescaled):  # The converter shares equal constants.
                node.input[index] = f"{node.output[0]}_input{index}"
                graph.initializer.append(numpy_helper.from_array(array, node.input[index]))


def _compute_pair_sums(kernel: np.ndarray) -> np.ndarray:
    """Return the absolute sums of adjacent weights along the input channels, axis 1 of `kernel`."""
    # With an odd number of channels, a pair may span two kernel positions.
    pairs = (kernel, kernel) if kernel.shape[1] % 2 else (kernel[:, ::2], kernel[:, 1::2])
    return np.abs(np.add(*pairs, dtype=np.int16))


def _divide_weights(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Divide each output channel of a quantized kernel or bias by its factor, and round."""
    quotients = values / (factors[:, None, None, None] if values.ndim == 4 else factors)
    return quotients.round(out=quotients).astype(values.dtype)


def _remove_unused_nodes(graph: onnx.GraphProto) -> None:
    used_names = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if used_names.isdisjoint(node.output):
            del graph.node[index]
        else:
            used_names.update(node.input)


def _cast_integer_outputs(graph: onnx.GraphProto) -> None:
    """The TFLite graph has float32 outputs only, for MediaPipe."""
    for output in (each for each in graph.output if each.name in _INTEGER_OUTPUTS):
        [producer] = (node for node in graph.node if output.name in node.output)
        producer.output[0] = f"float_{output.name}"
        int32 = output.type.tensor_type.elem_type = onnx.TensorProto.INT32
        graph.node.append(helper.make_node("Cast", producer.output, [output.name], to=int32))
