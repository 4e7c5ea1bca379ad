"""Running an exported `.tflite` file in LiteRT."""

import io
import struct
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_yolo import parallel
from keras_yolo.console import suppress_stderr
from keras_yolo.errors import UserError, format_cause
from keras_yolo.inference.runtimes.base import (
    DESCRIPTION_FILE,
    Description,
    Outputs,
    Runtime,
    Thresholds,
    compute_checksum,
)
from keras_yolo.inference.runtimes.nms import apply_nms
from keras_yolo.input_size import InputSize

CHECKSUM_FILE = "model.crc32"  # of the bytes that precede the zip archive
DECODER_FILE = "decoder.tflite"  # in an int8 file without NMS
# What zipfile, the flatbuffer reader and the interpreter raise on a damaged file.
_READ_ERRORS = (
    *(zipfile.BadZipFile, struct.error),
    *(AttributeError, LookupError, RuntimeError, TypeError, ValueError),
)


def open_runtime(
    path: Path, thresholds: Thresholds, threads: int | None, size: InputSize | None
) -> Runtime:
    """See `runtimes.open_runtime`."""
    return LiteRuntime(path, thresholds, threads)


class LiteRuntime:
    """Runs a `.tflite` file. The arguments are those of `runtimes.open_runtime`."""

    batch_size = 1

    def __init__(self, path: Path, thresholds: Thresholds, threads: int | None) -> None:
        self._path, self._thresholds = path, thresholds
        self._threads = threads or parallel.count_usable_cores(max_count=4)
        try:
            self._content = path.read_bytes()
            with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
                self.description = Description.parse(archive.read(DESCRIPTION_FILE))
                if CHECKSUM_FILE in archive.namelist():  # Files from before 0.3.0 have none.
                    flatbuffer = memoryview(self._content)[: archive.infolist()[0].header_offset]
                    if archive.read(CHECKSUM_FILE) != compute_checksum(flatbuffer):
                        raise ValueError("CRC mismatch")
                has_decoder = DECODER_FILE in archive.namelist()
                self._decoder_content = archive.read(DECODER_FILE) if has_decoder else None
            description = self.description.with_thresholds(thresholds)
            if description != self.description:
                self.description = description
                self._write_thresholds()
            with suppress_stderr():  # LiteRT announces its delegate once in a process.
                self._interpreter_pools = {self._threads: [self._create_session(self._threads)]}
        except _READ_ERRORS as error:
            raise UserError(
                f"{path}: damaged, or not a file from `keras-yolo export` ({format_cause(error)}). "
                "Export or copy it again."
            ) from error

    def with_score_threshold(self, score_threshold: float) -> LiteRuntime:
        thresholds = {**self._thresholds, "score_threshold": score_threshold}
        return LiteRuntime(self._path, thresholds, self._threads)

    def __call__(self, pixels: Sequence[np.ndarray], concurrent: bool = False) -> list[Outputs]:
        # An interpreter serves one caller at a time. Many images go fastest with one on each core.
        threads = 1 if concurrent else self._threads
        interpreter_pool = self._interpreter_pools.setdefault(threads, [])
        try:
            session = interpreter_pool.pop()
        except IndexError:
            session = self._create_session(threads)
        outputs = [session(image) for image in pixels]
        interpreter_pool.append(session)
        if self.description.nms:
            return outputs
        return [apply_nms(each, self.description) for each in outputs]

    def _create_session(self, threads: int) -> Any:
        network = _create_function(self._content, threads)
        if self._decoder_content is None:
            return lambda image: network({"image": image})
        decoder = _create_function(self._decoder_content, 1)
        return lambda image: decoder(network({"image": image}))

    def _write_thresholds(self) -> None:
        """Set the constants of NMS in the in-memory graph. Export gives each its own buffer."""
        from ai_edge_litert import schema_py_generated as schema

        values = {3: self.description.overlap, 4: self.description.score_threshold}
        content = bytearray(self._content)
        model = schema.Model.GetRootAs(content)
        graph = model.Subgraphs(0)
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            code = model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()
            if code == schema.BuiltinOperator.NON_MAX_SUPPRESSION_V4:
                for input_index, value in values.items():
                    constant = model.Buffers(graph.Tensors(operator.Inputs(input_index)).Buffer())
                    constant.DataAsNumpy().view(np.float32)[0] = value
        self._content = bytes(content)


def _create_function(content: bytes, threads: int) -> Callable[[Outputs], Outputs]:
    """Return the model `content` as a function of named arrays without their batch axis."""
    interpreter = Interpreter(model_content=content, num_threads=threads)
    interpreter.allocate_tensors()
    runner = interpreter.get_signature_runner()
    input_indices, output_indices = (
        {name: details["index"] for name, details in named.items()}
        for named in (runner.get_input_details(), runner.get_output_details())
    )
    del runner  # The interpreter refuses to run while a runner refers to it.

    def run(inputs: Outputs) -> Outputs:
        for name, index in input_indices.items():
            interpreter.set_tensor(index, inputs[name][None])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index)[0] for name, index in output_indices.items()}

    return run
