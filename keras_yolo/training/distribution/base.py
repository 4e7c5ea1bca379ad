"""What the trainer needs from a backend's devices."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import keras

from keras_yolo.training.data.color import RandomColour
from keras_yolo.training.data.pipeline import Pipeline
from keras_yolo.training.recipes import Phase
from keras_yolo.training.step import TrainingStep


@dataclass(frozen=True)
class Distribution:
    """One device. A subclass adds what its backend does in its own way."""

    device: str  # the description for the log
    policy: str  # a Keras dtype policy
    is_accelerator: bool = False
    jit_compile: bool = True
    replica_count: int = 1
    is_chief: bool = True
    memory_bytes: int = 0  # of a single GPU

    def __str__(self) -> str:
        replicas = f", {self.replica_count} replicas" if self.replica_count > 1 else ""
        return f"{self.device}{replicas}, {self.policy}"

    def scope(self) -> AbstractContextManager[Any]:
        """Return the context in which variables are created."""
        return nullcontext()

    def translate_errors(self, pipeline: Pipeline) -> AbstractContextManager[Any]:
        """Return a context that raises `MemoryError` and `UserError` for the backend's errors.

        Args:
            pipeline: The pipeline whose errors the backend may have wrapped.
        """
        return nullcontext()

    def upload_images(self, pipeline: Pipeline) -> None:
        """Set `pipeline.device_images`, if the device has the memory for them."""

    def build_step(
        self, color: RandomColour, network: keras.Model, pipeline: Pipeline
    ) -> TrainingStep:
        """Return the model that trains `network`, after `color`, on the input from `pipeline`."""
        return TrainingStep(color, network)

    def build_input(self, pipeline: Pipeline, phase: Phase, steps: range) -> Any:
        """Return the input of `fit`: the batches `steps` of `pipeline`, as `phase` augments."""
        return pipeline.iterate_batches(steps, phase.augmentation, phase.size)


def select_gpu_policy(major_versions: Iterable[int]) -> str:
    """Return the fastest dtype policy for GPUs whose compute capabilities have `major_versions`."""
    return {7: "mixed_float16", 8: "mixed_bfloat16"}.get(min(*major_versions, 8), "float32")
