"""TensorFlow's devices: one, several, or those of several machines."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.console import suppress_stderr
from keras_yolo.errors import UserError
from keras_yolo.input_size import InputSize
from keras_yolo.logs import logger
from keras_yolo.models.heads.base import get_input_size
from keras_yolo.startup import diagnose_cuda, read_cpu_flags
from keras_yolo.training.data.color import RandomColour
from keras_yolo.training.data.device_images import DeviceImages, Geometry, render_canvases
from keras_yolo.training.data.pipeline import Pipeline
from keras_yolo.training.distribution.base import Distribution, select_gpu_policy
from keras_yolo.training.recipes import Phase
from keras_yolo.training.step import TrainingStep

_MAX_MEMORY_FRACTION_FOR_IMAGES = 0.4  # Stacking the pages holds them twice for a moment.


@dataclass(frozen=True)
class TensorFlowDistribution(Distribution):
    strategy: tf.distribute.Strategy = field(kw_only=True)

    @classmethod
    def detect(cls) -> Self:
        gpus = tf.config.get_visible_devices("GPU")
        if cuda_problem := diagnose_cuda():
            logger.warning(cuda_problem)
        with suppress_stderr():
            if os.environ.get("TF_CONFIG"):  # This must come before any device is initialized.
                strategy = tf.distribute.MultiWorkerMirroredStrategy()
            elif len(devices := tf.config.list_logical_devices("GPU" if gpus else "CPU")) > 1:
                strategy = tf.distribute.MirroredStrategy(devices)
            else:
                strategy = tf.distribute.get_strategy()
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        names = ", ".join(each.get("device_name", "") for each in details)
        major_versions = [each.get("compute_capability", (0,))[0] for each in details]
        is_single_gpu = len(gpus) == strategy.num_replicas_in_sync == 1
        return cls(
            device=f"GPU ({names})" if gpus else "CPU",
            policy=select_gpu_policy(major_versions) if gpus else _select_cpu_policy(),
            is_accelerator=bool(gpus),
            # On a CPU, XLA's convolutions are far slower than oneDNN's.
            jit_compile=is_single_gpu,
            replica_count=strategy.num_replicas_in_sync,
            is_chief=strategy.extended.should_checkpoint,
            memory_bytes=_get_gpu_memory() if is_single_gpu else 0,
            strategy=strategy,
        )

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()

    @contextmanager
    def translate_errors(self, pipeline: Pipeline) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError from error
        except tf.errors.OpError as error:
            if load_error := pipeline.loader.first_error:
                raise load_error from load_error.__cause__
            if isinstance(error, tf.errors.UnavailableError):
                raise UserError(
                    "Another worker cannot be reached. Stop them all, then start them with "
                    "`resume=True`."
                ) from error
            raise

    def upload_images(self, pipeline: Pipeline) -> None:
        loader = pipeline.loader
        if loader.total_bytes < _MAX_MEMORY_FRACTION_FOR_IMAGES * self.memory_bytes:
            pipeline.device_images = TensorFlowImages(loader.load_image, loader.sizes)

    def build_step(
        self, color: RandomColour, network: keras.Model, pipeline: Pipeline
    ) -> TrainingStep:
        if self.replica_count > 1:
            return _ReplicatedStep(color, network, self.strategy)
        if pipeline.device_images:
            return _RenderingStep(color, network, pipeline.device_images)
        return TrainingStep(color, network)

    def build_input(self, pipeline: Pipeline, phase: Phase, steps: range) -> Any:
        def build_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            local_count = context.num_replicas_in_sync // context.num_input_pipelines
            first = context.input_pipeline_id * local_count
            shards = range(first, first + local_count)
            return pipeline.build_step_dataset(
                steps, phase.augmentation, phase.size, shards, context.num_replicas_in_sync
            )

        if pipeline.device_images:
            return _build_geometry_dataset(pipeline, pipeline.device_images, phase, steps)
        if self.replica_count > 1:  # A distributed dataset prefetches to its devices itself.
            return self.strategy.distribute_datasets_from_function(build_dataset)
        dataset = build_dataset(tf.distribute.InputContext())
        if self.is_accelerator:
            dataset = dataset.apply(tf.data.experimental.prefetch_to_device("/GPU:0", 2))
        return dataset


class TensorFlowImages(DeviceImages):
    def render(self, geometry: Geometry, size: InputSize) -> tf.Tensor:
        return _render(self._pages, geometry, size)

    def _upload_pages(self, pages: Iterator[np.ndarray], shape: tuple[int, int, int]) -> tf.Tensor:
        return tf.stack([tf.identity(page) for page in pages])  # `identity` copies to the GPU.


@tf.function(jit_compile=True, autograph=False)
def _render(pages: tf.Tensor, geometry: Geometry, size: InputSize) -> tf.Tensor:
    def gather_pixels(page: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(pages, tf.cast(tf.stack([page, offset], -1), tf.int64))

    return render_canvases(gather_pixels, geometry, size)


def _build_geometry_dataset(
    pipeline: Pipeline, device_images: DeviceImages, phase: Phase, steps: range
) -> tf.data.Dataset:
    # The import creates a variable, which must not precede a multi-worker strategy.
    from keras_yolo.training.data.tf_dataset import map_indices

    def sample_geometry(step: int) -> tuple[Geometry, np.ndarray]:
        layout, targets = pipeline.sampler.sample_batch(step, phase.augmentation, phase.size)
        return device_images.resolve_layout(layout), targets

    geometry, _ = sample_geometry(steps.start)
    geometry_spec = Geometry(*(tf.TensorSpec(x.shape, x.dtype) for x in geometry))
    spec = (geometry_spec, tf.TensorSpec((pipeline.batch_size, None, 5)))
    return map_indices(tf.data.Dataset.range(steps.start, steps.stop), sample_geometry, spec)


def _get_gpu_memory() -> int:
    """Return the bytes that TensorFlow may allocate on its first GPU."""
    from tensorflow.python.client import device_lib  # `tf.config` does not report the limit.

    with suppress_stderr():
        return next(
            d.memory_limit for d in device_lib.list_local_devices() if d.device_type == "GPU"
        )


def _select_cpu_policy() -> str:
    has_bfloat16 = "avx512_bf16" in read_cpu_flags()
    # Without oneDNN, TensorFlow emulates bfloat16 slowly.
    is_fast = has_bfloat16 and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return "mixed_bfloat16" if is_fast else "float32"


class _StepVariant(TrainingStep):
    """A step that differs only in how it runs, so a saved one loads as a `TrainingStep`."""

    def save(self, *args: Any, **kwargs: Any) -> Any:
        return TrainingStep(self.color, self.network).save(*args, **kwargs)


class _RenderingStep(_StepVariant):
    """Takes (geometry, targets) from `fit`, and renders the images on the device first."""

    def __init__(self, color: RandomColour, network: keras.Model, images: DeviceImages) -> None:
        super().__init__(color, network)
        self._images = images
        self.train_function: Any = None

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:
            return
        super().make_train_function(force)
        train_on_batches, size = self.train_function, get_input_size(self.network)

        def render_and_train(iterator: Iterator[tuple[Geometry, Tensor]]) -> Any:
            geometry, targets = next(iterator)
            return train_on_batches([(self._images.render(geometry, size), targets)])

        self.train_function = render_and_train


class _ReplicatedStep(_StepVariant):
    """It is created outside the strategy's scope and returns its strategy itself.

    That skips Keras's symbolic build on the first batch, which fails with several workers.
    """

    def __init__(self, color: RandomColour, network: keras.Model, strategy: Any) -> None:
        super().__init__(color, network)
        self._strategy = strategy

    @property
    def distribute_strategy(self) -> tf.distribute.Strategy:
        return self._strategy

    def train_step(self, data: Any) -> dict[str, Tensor]:
        images, target = data
        with tf.GradientTape() as tape:
            output = self(images, training=True)
            replica_loss = self.compute_loss(images, target, output)
            scaled_loss = self.optimizer.scale_loss(replica_loss)
        gradients = tape.gradient(scaled_loss, self.trainable_weights)
        # Keras clips and checks for overflow before it sums the replicas, so they must agree first.
        gradients = tf.distribute.get_replica_context().all_reduce("mean", gradients)
        self.optimizer.apply(gradients, self.trainable_weights)
        loss = replica_loss * self._strategy.num_replicas_in_sync
        next(metric for metric in self.metrics if metric.name == "loss").update_state(loss)
        logs = self.compute_metrics(images, target, output)
        if isinstance(self._strategy, tf.distribute.MultiWorkerMirroredStrategy):
            # Keras averages the workers' logs along an axis that a scalar does not have.
            return {name: ops.expand_dims(value, 0) for name, value in logs.items()}
        return logs
