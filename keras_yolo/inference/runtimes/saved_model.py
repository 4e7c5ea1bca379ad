"""The runtime of an exported SavedModel, which is loaded only if it has no side effects."""

import copy
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_yolo import startup
from keras_yolo.errors import UserError, format_cause
from keras_yolo.inference.runtimes.base import (
    Description,
    Outputs,
    Runtime,
    Thresholds,
    split_by_image,
)
from keras_yolo.input_size import InputSize

# A SavedModel is a program. None of these ops can reach a file, the network or Python.
_ALLOWED_OPS = frozenset(
    """
    Const Identity IdentityN NoOp Placeholder StopGradient Assert
    If PartitionedCall StatefulPartitionedCall StatelessIf StatelessWhile While
    AssignVariableOp DisableCopyOnRead ReadVariableOp VarHandleOp VarIsInitializedOp
    TensorListFromTensor TensorListGetItem TensorListReserve TensorListSetItem TensorListStack

    BroadcastTo Cast ConcatV2 EnsureShape ExpandDims Fill GatherNd GatherV2 MirrorPad Pack Pad PadV2
    Range Reshape ReverseV2 Select SelectV2 Shape Size Slice Split SplitV Squeeze StridedSlice Tile
    Transpose Unpack ZerosLike

    Abs Add AddN AddV2 ClipByValue Erf Erfc Exp Floor FloorDiv FloorMod Log Maximum Minimum Mul Neg
    Pow RealDiv Round Rsqrt Sqrt Square SquaredDifference Sub
    Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalNot LogicalOr NotEqual
    All Any ArgMax Max Mean Min Prod Sum TopKV2 NonMaxSuppressionV4

    AvgPool BatchMatMulV2 BatchToSpaceND BiasAdd Conv2D Conv2DBackpropInput DepthToSpace
    DepthwiseConv2dNative Einsum FusedBatchNormV3 MatMul MaxPool SpaceToBatchND SpaceToDepth
    Elu LeakyRelu Relu Relu6 Selu Sigmoid Softmax Softplus Tanh

    DecodeImage DecodeJpeg DecodePng DecodeRaw DecodePaddedRaw
    ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate
    ShardedFilename StaticRegexFullMatch StringJoin StringLength Substr
    """.split()  # noqa: SIM905
)
_CHECKPOINT_OPS = frozenset({"SaveV2", "RestoreV2", "MergeV2Checkpoints"})
_READ_ERRORS = (AttributeError, LookupError, OSError, RuntimeError, ValueError)
_DESCRIPTION_VARIABLE = "description/.ATTRIBUTES/VARIABLE_VALUE"


def open_runtime(
    path: Path, thresholds: Thresholds, threads: int | None, size: InputSize | None
) -> Runtime:
    """See `runtimes.open_runtime`. TensorFlow chooses the number of threads."""
    startup.raise_if_forked()
    return SavedModelRuntime(path, thresholds)


class SavedModelRuntime:
    """Runs the SavedModel at `path`, with `thresholds` instead of its own."""

    batch_size = 8

    def __init__(self, path: Path, thresholds: Thresholds) -> None:
        self._module, text = read_saved_model(path, thresholds.get("overlap"))
        self.description = Description.parse(text).with_thresholds(thresholds)

    def with_score_threshold(self, score_threshold: float) -> SavedModelRuntime:
        runtime = copy.copy(self)
        runtime.description = self.description.with_thresholds({"score_threshold": score_threshold})
        return runtime

    def __call__(self, pixels: Sequence[np.ndarray], concurrent: bool = False) -> list[Outputs]:
        startup.raise_if_forked()
        outputs = self._module.detect(np.stack(pixels), self.description.score_threshold)
        return split_by_image({name: value.numpy() for name, value in outputs.items()}, len(pixels))


def read_saved_model(path: Path, iou_threshold: float | None = None) -> tuple[Any, bytes]:
    """Load a SavedModel that `keras-yolo export` wrote.

    Args:
        path: The SavedModel directory.
        iou_threshold: Replaces the IoU threshold of NMS.

    Returns:
        The loaded module, which has a `detect` function, and its description as JSON.
    """
    startup.import_keras()
    import tensorflow as tf
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    try:
        saved_model = SavedModel.FromString((path / "saved_model.pb").read_bytes())
        [meta_graph] = saved_model.meta_graphs
        if not meta_graph.HasField("object_graph_def"):  # Loading would run its saver.
            raise ValueError("it is in TensorFlow 1 format")
        if disallowed := _find_disallowed_ops(meta_graph):
            raise UserError(f"{path}: runs {', '.join(sorted(disallowed))}, so it is not loaded.")
        description = read_description(path)
        if iou_threshold is None:
            return tf.saved_model.load(str(path)), description
        _set_iou_threshold(meta_graph, iou_threshold)
        with tempfile.TemporaryDirectory() as directory:  # TensorFlow loads only from a directory.
            Path(directory, "saved_model.pb").write_bytes(saved_model.SerializeToString())
            Path(directory, "variables").mkdir()
            for file in path.glob("variables/variables.*"):
                shutil.copyfile(file, Path(directory, "variables", file.name))
            return tf.saved_model.load(directory), description
    except (*_READ_ERRORS, DecodeError, tf.errors.OpError) as error:
        raise UserError(
            f"{path}: damaged, or not a SavedModel from `keras-yolo export` "
            f"({format_cause(error)}). Export or copy it again."
        ) from error


def read_description(path: Path) -> bytes:
    """Read a SavedModel's description from its checkpoint, without loading its graph.

    Args:
        path: The SavedModel directory.

    Returns:
        The description as JSON.

    Raises:
        ValueError: If the checkpoint is unreadable or holds no description.
    """
    startup.import_keras()
    import tensorflow as tf

    try:
        checkpoint = tf.train.load_checkpoint(str(path / "variables/variables"))
        return checkpoint.get_tensor(_DESCRIPTION_VARIABLE)
    except (tf.errors.OpError, LookupError, RuntimeError) as error:
        raise ValueError(f"variables/: {format_cause(error)}") from error


def _set_iou_threshold(meta_graph: Any, iou_threshold: float) -> None:
    """Connect a new constant to each NMS op, since other ops may share its present one."""
    import tensorflow as tf

    for function in meta_graph.graph_def.library.function:
        for node in [node for node in function.node_def if node.op == "NonMaxSuppressionV4"]:
            constant = function.node_def.add(name=f"{node.name}/new_iou_threshold", op="Const")
            constant.attr["dtype"].type = tf.float32.as_datatype_enum
            constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(iou_threshold, tf.float32))
            node.input[3] = f"{constant.name}:output:0"


def _find_disallowed_ops(meta_graph: Any) -> set[str]:
    """Checkpoint ops are allowed only in the saver's functions, which loading never calls."""
    graph, saver = meta_graph.graph_def, meta_graph.saver_def
    saver_node_names = {saver.save_tensor_name.partition(":")[0], saver.restore_op_name}
    saver_nodes = [node for node in graph.node if node.name in saver_node_names]
    other_callers = [
        meta_graph.object_graph_def,
        *(node for node in graph.node if node.name not in saver_node_names),
        *(node for function in graph.library.function for node in function.node_def),
        *graph.library.gradient,
        *graph.library.registered_gradients,
    ]
    # A function can be referenced as an op, in a nested attribute or by a Python object. A search
    # of the serialized messages covers every such field.
    references = b"".join(message.SerializeToString() for message in other_callers)
    saver_only = {
        name for name in _get_callee_names(saver_nodes) if name.encode() not in references
    }
    used_ops = {node.op for node in graph.node}
    for function in graph.library.function:
        exempt_ops = _CHECKPOINT_OPS if function.signature.name in saver_only else frozenset()
        used_ops |= {node.op for node in function.node_def} - exempt_ops
    return used_ops - _ALLOWED_OPS


def _get_callee_names(nodes: Iterable[Any]) -> set[str]:
    return {node.attr["f"].func.name for node in nodes if "f" in node.attr}
