"""Running an exported `.onnx` file in ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from keras_yolo import parallel
from keras_yolo.errors import UserError, format_cause
from keras_yolo.extras import require_extra
from keras_yolo.inference.runtimes.base import (
    DESCRIPTION_FILE,
    Description,
    Outputs,
    Runtime,
    Thresholds,
    compute_checksum,
    split_by_image,
)
from keras_yolo.inference.runtimes.nms import apply_nms
from keras_yolo.input_size import InputSize

# The last metadata entry. Its value ends the file, and covers all bytes before it.
CHECKSUM_KEY, CHECKSUM_LENGTH = "crc32", 8
_FATAL_SEVERITY = 4


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime without its telemetry, which is on by default."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # The application may have imported it first.
    return onnxruntime


def open_runtime(
    path: Path, thresholds: Thresholds, threads: int | None, size: InputSize | None
) -> Runtime:
    """See `runtimes.open_runtime`."""
    return OnnxRuntime(path, thresholds, threads)


class OnnxRuntime:
    """Runs an `.onnx` file. The arguments are those of `runtimes.open_runtime`."""

    batch_size = 1

    def __init__(self, path: Path, thresholds: Thresholds, threads: int | None) -> None:
        self._onnxruntime = import_onnxruntime()
        self._path, self._thresholds = path, thresholds
        self._threads = threads or parallel.count_usable_cores(max_count=4)
        # ONNX Runtime reads these arrays for as long as a session exists.
        self._initializers = {
            name: self._onnxruntime.OrtValue.ortvalue_from_numpy(np.array([value], np.float32))
            for name, value in thresholds.items()
        }
        try:
            self._content = path.read_bytes()
            body = memoryview(self._content)[:-CHECKSUM_LENGTH]
            if not self._content.endswith(compute_checksum(body)):
                raise ValueError("CRC mismatch")
            session = self._create_session(self._threads)
            text = session.get_modelmeta().custom_metadata_map[DESCRIPTION_FILE]
            self.description = Description.parse(text).with_thresholds(thresholds)
        except Exception as error:  # ONNX Runtime's errors have no other common base class.
            raise UserError(
                f"{path}: damaged, edited, or not a file from `keras-yolo export` "
                f"({format_cause(error)}). Export or copy it again."
            ) from error
        self._sessions = {self._threads: session}
        self._output_names = [output.name for output in session.get_outputs()]

    def with_score_threshold(self, score_threshold: float) -> OnnxRuntime:
        thresholds = {**self._thresholds, "score_threshold": score_threshold}
        return OnnxRuntime(self._path, thresholds, self._threads)

    def __call__(self, pixels: Sequence[np.ndarray], concurrent: bool = False) -> list[Outputs]:
        # A session serves any number of callers. Many images go fastest with one on each core.
        threads = 1 if concurrent else self._threads
        if threads not in self._sessions:
            self._sessions[threads] = self._create_session(threads)
        all_outputs = []
        for image in pixels:
            values = self._sessions[threads].run(None, {"image": image[None]})
            [outputs] = split_by_image(dict(zip(self._output_names, values, strict=True)), 1)
            all_outputs.append(
                outputs if self.description.nms else apply_nms(outputs, self.description)
            )
        return all_outputs

    def _create_session(self, threads: int) -> Any:
        options = self._onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_SEVERITY
        # Otherwise idle threads spin, and slow down decoding and the other session.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for name, value in self._initializers.items():
            options.add_initializer(name, value)
        return self._onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])
