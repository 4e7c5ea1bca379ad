"""The part of training that needs Keras: the model, its configuration and the run directory."""

import platform
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import keras_yolo
from keras_yolo import presets, runs
from keras_yolo.datasets import Dataset
from keras_yolo.datasets.splits import record_splits
from keras_yolo.errors import UserError, format_argument, format_cause
from keras_yolo.logs import logger
from keras_yolo.models import ClassificationModel, DetectionModel
from keras_yolo.models.heads import CLASSIFIER, find_head
from keras_yolo.models.initialization import InitialNetwork
from keras_yolo.models.loading import load_model
from keras_yolo.models.task_models import TaskModel
from keras_yolo.records import Split
from keras_yolo.runs import History, Options, Run, Settings
from keras_yolo.training import checkpoint
from keras_yolo.training.callbacks.history import find_best_row
from keras_yolo.training.config import TrainingConfig, resolve_config
from keras_yolo.training.data.tiles import cut_into_tiles
from keras_yolo.training.distribution import detect_distribution
from keras_yolo.training.trainer import Trainer
from keras_yolo.workflows.input_setup import configure_input
from keras_yolo.workflows.resuming import CHANGEABLE_OPTIONS, require_more_epochs
from keras_yolo.workflows.start import create_initial_network, select_weights

# isort: split
import keras  # after our own packages, which import it quietly


def fit(
    options: Options,
    run: Run | None,
    stored: Settings | None,
    callbacks: Sequence[keras.callbacks.Callback],
    datasets: Sequence[Dataset],
    train: Split,
    val: Split,
) -> tuple[Path, dict[str, float], History]:
    """Build the model and train it.

    Args:
        options: The options, after `apply_defaults`.
        run: The run directory, or None for a new one under `runs/`.
        stored: The settings of `run` if it is resumed, and else None.
        callbacks: The user's callbacks.
        datasets: The datasets, whose problems are logged.
        train: The training images.
        val: The validation images.

    Returns:
        The run directory, its best epoch and its history.
    """
    distribution = detect_distribution()
    keras.utils.set_random_seed(options.seed)
    accumulation_steps = None
    if run and stored and run.state.exists():
        if stored.options.time_limit and not options.time_limit:
            require_more_epochs(run, options.epochs, len(checkpoint.read_history(run.state)))
        accumulation_steps = checkpoint.read_accumulation_steps(run.state)
        saved = load_model(run.best)
        start = InitialNetwork(saved.network, saved.backbone, "its own last epoch")
        options = replace(options, size=saved.size.to_option())
    else:
        options = replace(options, weights=select_weights(options))
        start = create_initial_network(options, list(train.class_names))
    model, examples = _build_task_model(start, options, train)
    model.split_record = record_splits(train, val)
    config = resolve_config(options, model, len(examples), distribution, accumulation_steps)
    trainer = Trainer(model, config, distribution)

    tile_note = f" as {len(examples)} tiles and whole images" if len(examples) > len(train) else ""
    run = run or runs.create_run(f"{options.stage}-{model.network.name}")
    with run.locked() if distribution.is_chief else nullcontext():
        if distribution.is_chief:
            _write_settings(run, stored, config, model, len(train))
        logger.info(
            f"Model:    {model.network.name}, {model.head.description} on {model.backbone}, "
            f"{model.network.count_params():,} parameters, {model.size}\n"
            f"Start:    {start.description}\n"
            f"Device:   {distribution}\n"
            f"Recipe:   {_describe_recipe(config)}\n"
            f"Data:     {len(train)} images in {train.name}{tile_note}, "
            f"{len(val)} in {val.name}, {len(train.class_names)} classes\n"
            f"Run:      {run.directory}"
        )
        _log_problems(datasets, model, examples)
        resume_arguments = f"`resume=True` {format_argument('out', run.directory)}"
        try:
            history = trainer.train(run, examples, val, callbacks)
        except KeyboardInterrupt:
            logger.info(f"\nStopped. To continue from the last checkpoint, use {resume_arguments}")
            raise
        except OSError as error:
            raise UserError(
                f"{error.filename or run.directory}: cannot be written ({format_cause(error)}). "
                f"Check the disk space and the permissions, then continue with {resume_arguments}"
            ) from error
    best = find_best_row(history) or {}
    if distribution.is_chief:
        _log_best_epoch(run, best)
    return run.directory, best, history


def _build_task_model(
    start: InitialNetwork, options: Options, train: Split
) -> tuple[TaskModel, Split]:
    """Return the model, and the images or tiles of `train` that it trains on."""
    if find_head(start.network) is CLASSIFIER:
        return ClassificationModel(start.network, train.class_names, start.backbone), train
    model = DetectionModel(start.network, train.class_names, start.backbone)
    model = configure_input(model, options, train)
    examples = cut_into_tiles(train, model.tile, model.size) if model.tile else train
    max_objects = max(len(sample.labels) for sample in examples.samples)
    model.max_detections = max(presets.MAX_DETECTIONS, max_objects * 3 // 2)
    return model, examples


def _write_settings(
    run: Run, stored: Settings | None, config: TrainingConfig, model: TaskModel, image_count: int
) -> None:
    if stored:
        names = (*CHANGEABLE_OPTIONS, "time_limit")
        options = replace(stored.options, **{name: getattr(config.options, name) for name in names})
        if options != stored.options:
            run.write_settings(replace(stored, options=options))
        return
    run.require_unused()
    libraries = (keras_yolo, keras, sys.modules[keras.backend.backend()])
    versions = {module.__name__: module.__version__ for module in libraries}
    versions["python"] = platform.python_version()
    run.write_settings(
        Settings(config.options, model.class_names, image_count, versions, model.split_record)
    )


def _describe_recipe(config: TrainingConfig) -> str:
    recipe = config.recipe
    limits = [f"{recipe.epochs} epochs"] if recipe.epochs else []
    limits += [f"{recipe.time_limit:g} min"] if recipe.time_limit else []
    batch = f"batch {recipe.batch_size}"
    if config.accumulation_steps > 1:
        batch += f" in {config.accumulation_steps} steps of {config.images_per_step}"
    length = " or at most ".join(limits)
    return f"{recipe.name}, {length}, {batch}, learning rate {recipe.learning_rate:g}"


def _log_problems(datasets: Sequence[Dataset], model: TaskModel, train: Split) -> None:
    for dataset in datasets:
        dataset.problems.show()
    if message := model.head.describe_limitations(model.network, train):
        logger.info(message)


def _log_best_epoch(run: Run, best: dict[str, float]) -> None:
    if "val_top1" in best:
        score = f"top-1 {best['val_top1']:.3f}, top-5 {best['val_top5']:.3f}"
    else:
        score = f"mAP {best['val_mAP']:.3f} ({presets.METRICS[presets.DEFAULT_METRIC]})"
    subset = f" (a subset of {best['val_images']:.0f} images)" if "val_images" in best else ""
    logger.info(
        f"Best on validation{subset}: {score}, at epoch {best['epoch']}. Saved as {run.best}"
    )
