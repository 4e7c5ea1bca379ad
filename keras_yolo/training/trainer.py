"""Training one model by one configuration, with `model.fit`."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import keras
import numpy as np

from keras_yolo.errors import UserError, format_argument
from keras_yolo.logs import logger
from keras_yolo.models import transfer
from keras_yolo.models.task_models import TaskModel
from keras_yolo.records import Split
from keras_yolo.runs import History, Run
from keras_yolo.training.callbacks.base import RunCallbackList
from keras_yolo.training.callbacks.checkpoint import CheckpointSaver
from keras_yolo.training.callbacks.divergence import StopOnDivergence
from keras_yolo.training.callbacks.early_stopping import EarlyStopping
from keras_yolo.training.callbacks.ema import WeightAverage
from keras_yolo.training.callbacks.history import HistoryRecorder, HistoryWriter
from keras_yolo.training.callbacks.progress import Progress
from keras_yolo.training.callbacks.progress_logger import ProgressLogger
from keras_yolo.training.callbacks.schedule import LearningRateSchedule
from keras_yolo.training.callbacks.tensorboard import TensorBoardWriter
from keras_yolo.training.callbacks.validation import ScheduledValidation
from keras_yolo.training.checkpoint import LOSS_SCALE_GROUP, OPTIMIZER_GROUP, Checkpoint
from keras_yolo.training.config import TrainingConfig
from keras_yolo.training.data.color import RandomColour
from keras_yolo.training.data.pipeline import Pipeline
from keras_yolo.training.distribution import Distribution
from keras_yolo.training.optimizers import DarknetSGD, Muon
from keras_yolo.training.recipes import Phase

_MAX_GRADIENT_NORM = 10.0
_UNLIMITED_EPOCHS = 10**6


class Trainer:
    """Trains a copy of a model's network under the devices' dtype policy.

    Args:
        model: The float32 model. It receives the weights that are validated and saved.
        config: The configuration.
        distribution: The devices.
    """

    def __init__(
        self, model: TaskModel, config: TrainingConfig, distribution: Distribution
    ) -> None:
        self._model, self._config, self._distribution = model, config, distribution
        with distribution.scope():
            self._network = transfer.clone_with_policy(model.network, distribution.policy)
            if config.is_pretrained and config.recipe.freeze_early_layers:
                transfer.freeze_early_layers(self._network)
            self._color = RandomColour(1 + config.color_jitter, dtype=distribution.policy)
            self._optimizer = self._build_optimizer()
            self._optimizer.build(self._network.trainable_variables)

    def train(
        self,
        run: Run,
        train: Split,
        val: Split,
        callbacks: Sequence[keras.callbacks.Callback] = (),
    ) -> History:
        """Train from the run's checkpoint, if it has one, to its end.

        Args:
            run: The run directory, which only the chief writes.
            train: The training images.
            val: The validation images.
            callbacks: The user's callbacks.

        Returns:
            The history of the whole run.
        """
        config, recipe = self._config, self._config.recipe
        checkpoint = self._build_checkpoint()
        history = checkpoint.history
        if run.state.exists():
            checkpoint.restore(run.state)
            total = "" if recipe.time_limit else f" of {recipe.epochs}"
            logger.info(f"Resuming after epoch {len(history)}{total}.")
        pipeline = Pipeline(train, self._model.size, config.images_per_step, config.seed)
        self._distribution.upload_images(pipeline)

        progress = Progress(recipe.epochs, recipe.time_limit, pipeline.steps_per_epoch, history)
        early_stopping = EarlyStopping(history, config.early_stopping or _UNLIMITED_EPOCHS)
        is_monitored = bool(callbacks or config.early_stopping)
        weights = checkpoint.ema_weights or self._network.weights
        validation = ScheduledValidation(self._model, val, weights, progress, history, is_monitored)
        history_writer = HistoryWriter(run.directory, history, progress, validation.validator)
        ordered = [
            progress,
            LearningRateSchedule(recipe, progress, config.accumulation_steps),
            StopOnDivergence(),
        ]
        if recipe.use_ema:
            ordered.append(WeightAverage(self._network, checkpoint.ema_weights, progress))
        if is_monitored or self._distribution.is_chief:  # Every worker must take the same decision.
            # The second entry validates the last epoch of a run that a callback has just stopped.
            ordered += [validation, *callbacks, validation]
        ordered += [HistoryRecorder(history, progress), early_stopping]
        if self._distribution.is_chief:
            options = asdict(config.options)
            hyperparameters = {k: x for k, x in options.items() if isinstance(x, str | int | float)}
            ordered += [
                CheckpointSaver(run, checkpoint, self._model, progress),
                history_writer,
                TensorBoardWriter(
                    run.directory / "tensorboard", hyperparameters, history, validation.validator
                ),
                ProgressLogger(recipe, progress),
            ]

        if not early_stopping.is_triggered:
            self._fit_phases(pipeline, progress, ordered)
        if early_stopping.is_triggered and progress.fraction < 1:
            logger.info(
                f"Stopped early: the validation score has not improved for {config.early_stopping} "
                "epochs. To continue, use `resume=True` with a larger `early_stopping`."
            )
        if self._distribution.is_chief:
            history_writer.write_files()
        return history

    def _fit_phases(
        self, pipeline: Pipeline, progress: Progress, callbacks: list[keras.callbacks.Callback]
    ) -> None:
        recipe = self._config.recipe
        callback_list = RunCallbackList(
            callbacks,
            add_history=True,
            verbose=0,
            epochs=recipe.epochs,
            steps=pipeline.steps_per_epoch,
        )
        for phase in recipe.phases:
            if progress.fraction >= phase.end:
                continue
            try:
                with self._distribution.translate_errors(pipeline):
                    if self._fit_phase(pipeline, phase, progress, callback_list):
                        break
            except MemoryError as error:
                image_count = self._config.images_per_step
                suggestion = format_argument("batch_size", image_count // 2 or 1)
                raise UserError(
                    f"Out of memory with {image_count} images of {phase.size} per "
                    f"step. Start again with {suggestion} or a smaller `size`."
                ) from error
        callback_list.end_training()

    def _fit_phase(
        self, pipeline: Pipeline, phase: Phase, progress: Progress, callbacks: RunCallbackList
    ) -> bool:
        """Return whether a callback has stopped the run."""
        distribution, recipe = self._distribution, self._config.recipe
        network = transfer.resize_network(self._network, phase.size)
        step = distribution.build_step(self._color, network, pipeline)
        with distribution.scope():
            loss, metrics = self._model.head.build_loss(network, len(self._model.class_names))
            step.compile(
                self._optimizer, loss, metrics=metrics, jit_compile=distribution.jit_compile
            )
        last_epoch = _UNLIMITED_EPOCHS
        if recipe.epochs and not recipe.time_limit:
            last_epoch = math.ceil(round(phase.end * recipe.epochs, 6))
        callbacks.set_model(step)
        progress.begin_phase(phase.end)
        # `progress` also interrupts an epoch that takes too long.
        while progress.fraction < phase.end and not step.is_stop_requested:
            epoch_steps = pipeline.steps_per_epoch
            steps = range(progress.epoch * epoch_steps, last_epoch * epoch_steps)
            step.fit(
                distribution.build_input(pipeline, phase, steps),
                initial_epoch=progress.epoch,
                epochs=last_epoch,
                steps_per_epoch=epoch_steps,
                shuffle=False,
                callbacks=callbacks,
            )
        return step.is_stop_requested

    def _build_checkpoint(self) -> Checkpoint:
        optimizer = getattr(self._optimizer, "inner_optimizer", self._optimizer)
        variables = {
            "network": self._network.variables,
            OPTIMIZER_GROUP: optimizer.variables,
            "colour": self._color.variables,
        }
        if optimizer is not self._optimizer:
            scaler = self._optimizer
            variables[LOSS_SCALE_GROUP] = [scaler.dynamic_scale, scaler.step_counter]
        use_ema = self._config.recipe.use_ema
        ema_weights = list(map(np.array, self._network.get_weights())) if use_ema else []
        trainable_count = len(self._network.trainable_variables)
        return Checkpoint(variables, ema_weights, self._config.accumulation_steps, trainable_count)

    def _build_optimizer(self) -> keras.Optimizer:
        config, recipe = self._config, self._config.recipe
        replica_count = self._distribution.replica_count
        max_norm = _MAX_GRADIENT_NORM / replica_count  # Each replica clips its part of the sum.
        shared: dict[str, Any] = {
            "learning_rate": recipe.learning_rate,
            "gradient_accumulation_steps": (
                config.accumulation_steps if config.accumulation_steps > 1 else None
            ),
        }
        optimizer: keras.Optimizer
        if recipe.optimizer == "sgd":
            optimizer = DarknetSGD(global_clipnorm=max_norm, **shared)
        else:
            optimizer = Muon(
                orthogonalize_kernels=recipe.optimizer == "muon",
                backbone_scale=recipe.backbone_scale if config.is_pretrained else 1.0,
                class_scale=recipe.class_scale,
                kernel_decay=0.05,
                norm_decay=recipe.norm_decay,
                max_gradient_norm=max_norm,
                replica_count=replica_count,
                **shared,
            )
        if self._distribution.policy == "mixed_float16":  # Small gradients would underflow.
            return keras.optimizers.LossScaleOptimizer(optimizer)
        return optimizer
