"""Prepare a float TFLite graph for int8: channel equalization, bias correction and ranges.

int8 has one scale for each activation tensor, so a channel of small range gets few levels.
Equalization divides each channel by a factor and multiplies the weights that read it by the same
factor, which leaves the float function unchanged. See Nagel et al., "Data-Free Quantization Through
Weight Equalization and Bias Correction" (2019); here the statistics are measured on images.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from keras_yolo.exporting.tflite import flatbuffer
from keras_yolo.exporting.tflite.flatbuffer import Op

# Scaling a channel of these ops' inputs by a positive factor scales that channel of the output.
_CHANNELWISE_OPS = (
    Op.ADD,
    Op.LEAKY_RELU,
    Op.MAX_POOL_2D,
    Op.PAD,
    Op.RELU,
    Op.RESIZE_NEAREST_NEIGHBOR,
)
_HOMOGENEOUS_ACTIVATIONS = (schema.ActivationFunctionType.NONE, schema.ActivationFunctionType.RELU)
# The kernel axes that one output channel, and so one int8 weight scale, spans.
_REDUCED_AXES = {Op.CONV_2D: (1, 2, 3), Op.DEPTHWISE_CONV_2D: (0, 1, 2)}
_MIN_RELATIVE_RANGE = 1 / 64


@dataclass(frozen=True)
class _ChannelStatistics:
    minimum: np.ndarray
    maximum: np.ndarray
    mean: np.ndarray
    image_count: int


def calibrate_model(content: bytes, images: Iterable[np.ndarray]) -> schema.ModelT:
    """Equalize a float model, and record the range of each activation of its network.

    Args:
        content: The float flatbuffer.
        images: The calibration inputs, each with its batch axis.

    Returns:
        The model for the converter's quantizer.
    """
    model = flatbuffer.unpack(content)
    tensors = model.subgraphs[0].tensors
    network, _ = flatbuffer.split_operators(model)
    activations = [
        index
        for operator in network
        for index in operator.outputs
        if tensors[index].type == schema.TensorType.FLOAT32
    ]
    statistics = _collect_statistics(content, activations, images)
    factors = {index: np.ones_like(each.mean) for index, each in statistics.items()}
    for group in _find_scalable_groups(model, activations):
        factors |= dict.fromkeys(group, _choose_factors(model, group, statistics))
    for operator in network:
        if _is_scalable_convolution(model, operator):
            _update_convolution(model, operator, factors, statistics[operator.inputs[0]].mean)
    for index, each in statistics.items():
        tensors[index].quantization = schema.QuantizationParametersT(
            min=[(each.minimum / factors[index]).min()], max=[(each.maximum / factors[index]).max()]
        )
    return model


def _collect_statistics(
    content: bytes, tensor_indices: list[int], images: Iterable[np.ndarray]
) -> dict[int, _ChannelStatistics]:
    interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    per_image: dict[int, list[list[np.ndarray]]] = {index: [] for index in tensor_indices}
    for image in images:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
        interpreter.invoke()
        for index, rows in per_image.items():
            values = interpreter.get_tensor(index)
            # NumPy reduces whole image rows much faster than a few channels at a time.
            values = values.reshape(-1, *np.atleast_2d(values).shape[-2:])
            rows.append([reduce(reduce(values, 0), 0) for reduce in (np.min, np.max, np.mean)])
    statistics = {}
    for index, rows in per_image.items():
        minima, maxima, means = np.swapaxes(rows, 0, 1)
        statistics[index] = _ChannelStatistics(
            minima.min(0), maxima.max(0), means.mean(0), len(rows)
        )
    return statistics


def _find_scalable_groups(model: schema.ModelT, activations: list[int]) -> list[frozenset[int]]:
    """Return the sets of tensors that must share factors, and that only convolutions delimit."""
    graph = model.subgraphs[0]
    groups = {index: frozenset([index]) for index in activations}
    fixed_tensors: set[int] = set()
    for operator in graph.operators:
        opcode = flatbuffer.get_opcode(model, operator)
        data = [*operator.inputs[: 2 if opcode == Op.ADD else 1], *operator.outputs]
        if (
            opcode in _CHANNELWISE_OPS
            and _has_homogeneous_activation(operator)
            and groups.keys() >= set(data)
            and len({graph.tensors[index].shape[-1] for index in data}) == 1
        ):
            merged = frozenset().union(*(groups[index] for index in data))
            groups |= dict.fromkeys(merged, merged)
        elif not _is_scalable_convolution(model, operator):
            fixed_tensors.update(operator.inputs, operator.outputs)
    return [group for group in set(groups.values()) if group.isdisjoint(fixed_tensors)]


def _is_scalable_convolution(model: schema.ModelT, operator: schema.OperatorT) -> bool:
    opcode, tensors = flatbuffer.get_opcode(model, operator), model.subgraphs[0].tensors
    if opcode not in _REDUCED_AXES or not _has_homogeneous_activation(operator):
        return False
    image, kernel, _ = (tensors[index] for index in operator.inputs)
    is_constant = model.buffers[kernel.buffer].data is not None
    return is_constant and kernel.shape[-1] == image.shape[-1]  # no groups or depth multiplier


def _has_homogeneous_activation(operator: schema.OperatorT) -> bool:
    activation = getattr(operator.builtinOptions, "fusedActivationFunction", None)
    return activation is None or activation in _HOMOGENEOUS_ACTIVATIONS


def _choose_factors(
    model: schema.ModelT, group: frozenset[int], statistics: dict[int, _ChannelStatistics]
) -> np.ndarray:
    activation_ranges = _combine_ranges(
        np.maximum(-statistics[index].minimum, statistics[index].maximum) for index in group
    )
    # Few images underestimate the channels' ranges, and full equalization would then clip.
    strength = 1 - statistics[min(group)].image_count ** -0.5
    kernels = [
        np.abs(flatbuffer.read_constant(model, operator.inputs[1]))
        for operator in model.subgraphs[0].operators
        if flatbuffer.get_opcode(model, operator) == Op.CONV_2D and operator.inputs[0] in group
    ]
    if not kernels:  # A depthwise kernel has a scale per channel, which absorbs any factor.
        return activation_ranges**strength
    # A full kernel shares each scale among its input channels, so the imbalance is split evenly.
    weight_ranges = _combine_ranges(
        (kernel / (kernel.max((1, 2, 3), keepdims=True) + 1e-20)).max((0, 1, 2))
        for kernel in kernels
    )
    return (activation_ranges / weight_ranges) ** (strength / 2)


def _combine_ranges(ranges: Iterable[np.ndarray]) -> np.ndarray:
    """Return each channel's largest fraction of a tensor's range."""
    relative_ranges = [each / (each.max() + 1e-20) for each in ranges]
    return np.max(relative_ranges, axis=0).clip(_MIN_RELATIVE_RANGE)


def _update_convolution(
    model: schema.ModelT,
    operator: schema.OperatorT,
    factors: dict[int, np.ndarray],
    input_mean: np.ndarray,
) -> None:
    """Apply the factors, and subtract the mean effect of the kernel's rounding from the bias."""
    (input_index, kernel_index, bias_index), [output_index] = operator.inputs, operator.outputs
    axes = _REDUCED_AXES[flatbuffer.get_opcode(model, operator)]
    kernel = flatbuffer.read_constant(model, kernel_index) * factors[input_index]
    kernel /= np.expand_dims(factors[output_index], axes)
    step = np.abs(kernel).max(axes, keepdims=True) / 127 + 1e-20
    rounding_error = np.round(kernel / step) * step - kernel
    bias = flatbuffer.read_constant(model, bias_index) / factors[output_index]
    bias -= (rounding_error * (input_mean / factors[input_index])).sum(axes)
    # New tensors, since the converter shares equal constants among operators.
    operator.inputs = [
        input_index,
        flatbuffer.add_constant(model, kernel, f"kernel_{output_index}"),
        flatbuffer.add_constant(model, bias, f"bias_{output_index}"),
    ]
