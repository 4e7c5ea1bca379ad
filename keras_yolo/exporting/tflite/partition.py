"""Splitting an int8 graph into an integer network for accelerators, and a float decoder."""

import copy
from collections.abc import Mapping, Sequence

from ai_edge_litert import schema_py_generated as schema

from keras_yolo.exporting.tflite import flatbuffer
from keras_yolo.exporting.tflite.flatbuffer import Op


def split_decoder(
    model: schema.ModelT, layer_names: Sequence[str]
) -> tuple[schema.ModelT, schema.ModelT]:
    """Return the network of `model`, and the model that decodes the network's outputs.

    Args:
        model: A quantized detector without NMS. It is modified.
        layer_names: The head's output layers, after which the network's outputs are named.
    """
    _requantize_input(model)
    graph = model.subgraphs[0]
    network, decoder = flatbuffer.split_operators(model)
    decoder_inputs = {index for operator in decoder for index in operator.inputs}
    indices = [index for each in network for index in each.outputs if index in decoder_inputs]
    boundary = {}
    for output_index, index in enumerate(indices):
        matches = (name for name in layer_names if name.encode() in graph.tensors[index].name)
        boundary[next(matches, f"output_{output_index}")] = index
    outputs = {graph.tensors[index].name.decode(): index for index in graph.outputs}
    return (
        _extract_model(model, network, {"image": graph.inputs[0]}, boundary),
        _extract_model(model, decoder, boundary, outputs),
    )


def _requantize_input(model: schema.ModelT) -> None:
    """Quantize the uint8 input directly to int8, without the cast to float."""
    cast = flatbuffer.mark_input_quantized(model)
    [quantize] = flatbuffer.find_consumers(model, cast.outputs[0])
    assert flatbuffer.get_opcode(model, quantize) == Op.QUANTIZE
    quantize.inputs = cast.inputs
    model.subgraphs[0].operators.remove(cast)


def _extract_model(
    source: schema.ModelT,
    operators: Sequence[schema.OperatorT],
    inputs: Mapping[str, int],
    outputs: Mapping[str, int],
) -> schema.ModelT:
    """Return a model of `operators` alone. `inputs` and `outputs` name tensors of `source`."""
    graph = schema.SubGraphT(tensors=[], operators=[], name=b"main")
    model = schema.ModelT(source.version, [], [graph], source.description, [schema.BufferT()])
    tensor_indices = {-1: -1}  # -1 is an omitted optional input.

    def copy_tensor(index: int) -> int:
        if index not in tensor_indices:
            tensor_indices[index] = len(graph.tensors)
            graph.tensors.append(tensor := copy.copy(source.subgraphs[0].tensors[index]))
            data = source.buffers[tensor.buffer].data
            tensor.buffer = 0 if data is None else flatbuffer.add_buffer(model, data)
        return tensor_indices[index]

    def name_tensors(indices: Mapping[str, int]) -> list[schema.TensorMapT]:
        entries = [schema.TensorMapT(name, copy_tensor(index)) for name, index in indices.items()]
        for entry in entries:
            graph.tensors[entry.tensorIndex].name = entry.name
        return entries

    opcode_indices = sorted({operator.opcodeIndex for operator in operators})
    model.operatorCodes = [source.operatorCodes[index] for index in opcode_indices]
    for operator in map(copy.copy, operators):
        operator.opcodeIndex = opcode_indices.index(operator.opcodeIndex)
        operator.inputs = list(map(copy_tensor, operator.inputs))
        operator.outputs = list(map(copy_tensor, operator.outputs))
        graph.operators.append(operator)
    signature = schema.SignatureDefT(name_tensors(inputs), name_tensors(outputs), "serving_default")
    model.signatureDefs = [signature]
    graph.inputs = [entry.tensorIndex for entry in signature.inputs]
    graph.outputs = [entry.tensorIndex for entry in signature.outputs]
    return model
