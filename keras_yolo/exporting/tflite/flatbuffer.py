"""Reading and adjusting the graph inside a TFLite flatbuffer."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Op = schema.BuiltinOperator
OUTPUT_ORDER = ("boxes", "classes", "scores", "count")  # what MediaPipe assumes by default
_DTYPES = {
    schema.TensorType.FLOAT32: np.float32,
    schema.TensorType.INT32: np.int32,
    schema.TensorType.INT8: np.int8,
}
_WEIGHTED_OPS = (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED)


def unpack(content: bytes) -> schema.ModelT:
    """Parse the `content` of a `.tflite` file into a mutable model."""
    return schema.ModelT.InitFromPackedBuf(content)


def pack(model: schema.ModelT) -> bytes:
    """Serialize `model`."""
    # Allocate the full capacity at once, as growing would copy a gigabyte several times.
    weights = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = flatbuffers.Builder(weights + 2**20)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def get_opcode(model: schema.ModelT, operator: schema.OperatorT) -> int:
    """Return the builtin code of `operator` in `model`."""
    return model.operatorCodes[operator.opcodeIndex].builtinCode


def find_opcode_index(model: schema.ModelT, opcode: int) -> int:
    """Return the index of the builtin `opcode` among the operator codes of `model`."""
    return [each.builtinCode for each in model.operatorCodes].index(opcode)


def find_consumers(model: schema.ModelT, tensor_index: int) -> list[schema.OperatorT]:
    """Return the operators of `model` that read the tensor at `tensor_index`."""
    return [op for op in model.subgraphs[0].operators if tensor_index in op.inputs]


def mark_input_quantized(model: schema.ModelT) -> schema.OperatorT:
    """Give the uint8 input of `model` a scale of 1, and return the cast that reads it."""
    graph = model.subgraphs[0]
    [image] = graph.inputs
    graph.tensors[image].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    [cast] = find_consumers(model, image)
    return cast


def read_constant(model: schema.ModelT, tensor_index: int) -> np.ndarray:
    """Return the value of the constant at `tensor_index` in `model`."""
    tensor = model.subgraphs[0].tensors[tensor_index]
    data = model.buffers[tensor.buffer].data
    return np.frombuffer(data, _DTYPES[tensor.type]).reshape(tensor.shape).copy()


def write_constant(model: schema.ModelT, tensor_index: int, value: np.ndarray) -> None:
    """Set the constant at `tensor_index` in `model` to `value`.

    It gets a new buffer, since the converter shares one among equal constants.
    """
    tensor = model.subgraphs[0].tensors[tensor_index]
    previous_buffer, tensor.shape = tensor.buffer, value.shape
    tensor.buffer = add_buffer(model, value.astype(_DTYPES[tensor.type]).tobytes())
    if all(other.buffer != previous_buffer for other in model.subgraphs[0].tensors):
        model.buffers[previous_buffer].data = None


def add_constant(model: schema.ModelT, value: np.ndarray, name: str) -> int:
    """Add a tensor `name` with `value` to `model`, and return its index."""
    tensors = model.subgraphs[0].tensors
    [tensor_type] = (key for key, dtype in _DTYPES.items() if dtype == value.dtype)
    buffer_index = add_buffer(model, value.tobytes())
    tensors.append(schema.TensorT(value.shape, tensor_type, buffer_index, name.encode()))
    return len(tensors) - 1


def add_buffer(model: schema.ModelT, data: bytes | np.ndarray) -> int:
    """Add a buffer with `data` to `model`, and return its index."""
    model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
    return len(model.buffers) - 1


def split_operators(model: schema.ModelT) -> tuple[list[schema.OperatorT], list[schema.OperatorT]]:
    """Return the operators of the network in `model`, and those of decoding and NMS.

    The latter are those that feed no weighted layer.
    """
    network_inputs: set[int] = set()
    network, postprocessing = [], []
    for operator in reversed(model.subgraphs[0].operators):
        is_weighted = get_opcode(model, operator) in _WEIGHTED_OPS
        if is_weighted or network_inputs.intersection(operator.outputs):
            network_inputs.update(operator.inputs)
            network.append(operator)
        else:
            postprocessing.append(operator)
    return network[::-1], postprocessing[::-1]


def name_outputs(model: schema.ModelT) -> None:
    """Restore the order of the outputs of `model`, and name each as in the signature."""
    graph, signature = model.subgraphs[0], model.signatureDefs[0]
    signature.outputs.sort(key=lambda output: OUTPUT_ORDER.index(output.name.decode()))
    graph.outputs = [output.tensorIndex for output in signature.outputs]
    for entry in (*signature.inputs, *signature.outputs):
        graph.tensors[entry.tensorIndex].name = entry.name


def set_thresholds(model: schema.ModelT, overlap: float, score: float) -> None:
    """Set the IoU threshold `overlap` and the `score` threshold of the NMS in `model`.

    They get float32 constants of their own, as the converter merges and rounds them.
    """
    graph = model.subgraphs[0]
    for operator in graph.operators:
        if get_opcode(model, operator) == Op.NON_MAX_SUPPRESSION_V4:
            operator.inputs = [
                *operator.inputs[:3],
                add_constant(model, np.array(overlap, np.float32), "overlap"),
                add_constant(model, np.array(score, np.float32), "score_threshold"),
            ]
