"""Rewrites of a quantized TFLite graph that make it faster and leave its outputs bit-identical."""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_yolo.exporting.tflite import flatbuffer
from keras_yolo.exporting.tflite.flatbuffer import Op

# These ops only move or compare values, so they commute with dequantization.
_ORDER_PRESERVING_OPS = (Op.CONCATENATION, Op.GATHER, Op.REDUCE_MAX, Op.RESHAPE, Op.TOPK_V2)


def optimize_graph(model: schema.ModelT) -> None:
    """Apply every rewrite to `model`, in place."""
    _dequantize_input(model)
    _defer_dequantization(model)
    _remove_unused_operators(model)
    _pair_stem_pixels(model)


def _dequantize_input(model: schema.ModelT) -> None:
    """Replace the input's cast by a dequantization at scale 1, which XNNPACK can run."""
    cast = flatbuffer.mark_input_quantized(model)
    cast.opcodeIndex = flatbuffer.find_opcode_index(model, Op.DEQUANTIZE)
    cast.builtinOptionsType, cast.builtinOptions = schema.BuiltinOptions.NONE, None


def _defer_dequantization(model: schema.ModelT) -> None:
    """Select candidates on int8 logits, so that only theirs are converted to float."""
    graph = model.subgraphs[0]
    dequantize_index = flatbuffer.find_opcode_index(model, Op.DEQUANTIZE)
    quantized: dict[int, int] = {}  # from a float tensor to the int8 tensor with its values
    operators = []
    for operator in graph.operators:
        operators.append(operator)
        opcode = flatbuffer.get_opcode(model, operator)
        output, *other_outputs = operator.outputs
        if opcode == Op.DEQUANTIZE:
            quantized[output] = operator.inputs[0]
        data_inputs = operator.inputs if opcode == Op.CONCATENATION else operator.inputs[:1]
        if opcode not in _ORDER_PRESERVING_OPS or not quantized.keys() >= set(data_inputs):
            continue
        sources = [graph.tensors[quantized[index]] for index in data_inputs]
        if len({(x.quantization.scale[0], x.quantization.zeroPoint[0]) for x in sources}) > 1:
            continue
        quantized[output] = _clone_tensor(model, sources[0], graph.tensors[output].shape)
        operator.inputs = [quantized.get(index, index) for index in operator.inputs]
        operator.outputs = [quantized[output], *other_outputs]
        operators.append(schema.OperatorT(dequantize_index, [quantized[output]], [output]))
    graph.operators = operators


def _remove_unused_operators(model: schema.ModelT) -> None:
    graph = model.subgraphs[0]
    used_tensors, operators = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if used_tensors.intersection(operator.outputs):
            used_tensors.update(operator.inputs)
            operators.append(operator)
    graph.operators = operators[::-1]


def _pair_stem_pixels(model: schema.ModelT) -> None:
    """Let a stride-2 convolution on RGB read pairs of pixels as 6 channels, at stride 1 in x.

    Most of XNNPACK's int8 kernels pad the channels of each tap to 8. A 3×3 kernel on 3 channels
    then costs 72 products per output, and the equivalent 3×2 kernel on 6 channels costs 48.
    """
    graph = model.subgraphs[0]
    producers = {operator.outputs[0]: operator for operator in graph.operators}
    conv = next((x for x in graph.operators if flatbuffer.get_opcode(model, x) == Op.CONV_2D), None)
    pad = conv and producers.get(conv.inputs[0])
    if not conv or not pad or flatbuffer.get_opcode(model, pad) != Op.PAD:
        return
    image, options = graph.tensors[pad.inputs[0]], conv.builtinOptions
    _, height, width, channel_count = image.shape
    if (
        (options.strideW, options.dilationWFactor, options.padding) != (2, 1, schema.Padding.VALID)
        or (channel_count, width) != (3, 2 * graph.tensors[conv.outputs[0]].shape[2])
        or flatbuffer.find_consumers(model, pad.outputs[0]) != [conv]
    ):
        return
    paddings = flatbuffer.read_constant(model, pad.inputs[1])
    kernel = flatbuffer.read_constant(model, conv.inputs[1])  # (output, height, width, input)
    # Taps of zero weight align the kernel to the pairs.
    left_taps = paddings[2, 0] % 2
    right_taps = (left_taps + kernel.shape[2]) % 2
    kernel = np.pad(kernel, [(0, 0), (0, 0), (left_taps, right_taps), (0, 0)])
    kernel = kernel.reshape(*kernel.shape[:2], -1, 6)
    flatbuffer.write_constant(model, conv.inputs[1], kernel)
    options.strideW = 1

    paired_shape = np.array([1, height, width // 2, 6], np.int32)
    paired_image = _clone_tensor(model, image, paired_shape)
    reshape = schema.OperatorT(
        flatbuffer.find_opcode_index(model, Op.RESHAPE),
        [pad.inputs[0], flatbuffer.add_constant(model, paired_shape, "paired_shape")],
        [paired_image],
    )
    graph.operators.insert(graph.operators.index(pad), reshape)
    left_pairs = (paddings[2, 0] + left_taps) // 2
    paddings[2] = left_pairs, kernel.shape[2] - 1 - left_pairs
    pad.inputs = [paired_image, flatbuffer.add_constant(model, paddings, "paired_paddings")]
    graph.tensors[pad.outputs[0]].shape = paired_shape + paddings.sum(axis=1, dtype=np.int32)


def _clone_tensor(model: schema.ModelT, tensor: schema.TensorT, shape: np.ndarray) -> int:
    tensors, clone = model.subgraphs[0].tensors, copy.copy(tensor)
    clone.name, clone.shape, clone.shapeSignature = f"int8_{len(tensors)}", shape, None
    tensors.append(clone)
    return len(tensors) - 1
