"""The training recipes, as plain data: the paper's, fine-tuning and pretraining."""

import math
import os
from dataclasses import dataclass, replace

import numpy as np

from keras_yolo.input_size import MIN_LENGTH, MULTIPLE, InputSize
from keras_yolo.models.heads.base import DetectionHead, Head
from keras_yolo.runs import Options
from keras_yolo.training.data.augmentation import Augmentation

PAPER_EPOCHS = (75, 30, 30)  # at 1e-2, 1e-3 and 1e-4
DEFAULT_TIME_LIMIT = 60.0  # minutes, for fine-tuning on more than _MAX_UNLIMITED_IMAGES
_MAX_UNLIMITED_IMAGES = 1000
# In a classifier, AdamW learns faster in the first few hundred updates.
_MIN_MUON_UPDATES = 1000


@dataclass(frozen=True)
class Phase:
    end: float  # as a fraction of the run
    size: InputSize
    augmentation: Augmentation


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    epochs: int | None  # None if only `time_limit` ends the run
    time_limit: float | None  # minutes
    batch_size: int  # images for each update
    phases: list[Phase]
    optimizer: str  # "sgd", "adamw" or "muon"
    learning_rate: float  # the peak
    decay: tuple[tuple[float, float], ...]  # (progress, factor), interpolated linearly
    warm_up_updates: int
    max_warm_up_fraction: float
    accumulate_gradients: bool = False
    use_ema: bool = True
    norm_decay: float = 0.0
    class_scale: float = 1.0  # the factor on the learning rate of the class layers
    # These two apply to a pretrained backbone only.
    freeze_early_layers: bool = True
    backbone_scale: float = 1.0

    def compute_learning_rate(self, progress: float, update_count: float) -> float:
        """Return the learning rate after `update_count` updates, at `progress` from 0 to 1."""
        warm_up = max(update_count / self.warm_up_updates, progress / self.max_warm_up_fraction)
        factor = np.interp(progress, *np.transpose(self.decay)) * min(0.1 + 0.9 * warm_up, 1)
        return self.learning_rate * float(factor)


def choose(head: Head, image_count: int, size: InputSize, options: Options) -> Recipe:
    """Return the recipe of a run.

    Args:
        head: The model's head. The grid head always gets the paper's recipe.
        image_count: The size of the training split.
        size: The model's input size.
        options: The user's options, which replace the recipe's defaults.
    """
    if head.uses_paper_recipe:
        return _build_paper_recipe(image_count, size, options)
    is_detector = isinstance(head, DetectionHead)
    if options.recipe == "pretrain":
        return _build_pretraining_recipe(image_count, size, options, is_detector)
    return _build_fine_tuning_recipe(image_count, size, options, is_detector)


def _build_paper_recipe(image_count: int, size: InputSize, options: Options) -> Recipe:
    total = sum(PAPER_EPOCHS)
    epochs = _resolve_epochs(options, total)
    length = epochs or total
    first, second = (math.ceil(length * sum(PAPER_EPOCHS[:n]) / total) / length for n in (1, 2))
    augmentation = Augmentation(flip=bool(options.flip), mosaic=options.mosaic or 0.0)
    return Recipe(
        name="the paper's",
        epochs=epochs,
        time_limit=options.time_limit,
        batch_size=min(options.batch_size or 64, image_count),
        phases=[Phase(1.0, size, augmentation)],
        optimizer="sgd",
        learning_rate=options.lr or 1e-2,
        decay=((first, 1), (first, 0.1), (second, 0.1), (second, 0.01)),
        # Darknet warms up for 600 updates. A short run cannot spare so many.
        warm_up_updates=600,
        max_warm_up_fraction=1 / 4,
        accumulate_gradients=True,
        use_ema=False,
    )


def _build_fine_tuning_recipe(
    image_count: int, size: InputSize, options: Options, is_detector: bool
) -> Recipe:
    # A small dataset needs a number of updates rather than of epochs.
    default_epochs = min(max(round(9_000 / image_count), 15 if is_detector else 30), 300)
    epochs = _resolve_epochs(options, default_epochs)
    batch_size = min(options.batch_size or 16, image_count)
    update_count = (epochs or default_epochs) * image_count / batch_size
    time_limit = options.time_limit
    # Workers cannot agree on a clock.
    if image_count > _MAX_UNLIMITED_IMAGES and not options.epochs and "TF_CONFIG" not in os.environ:
        time_limit = time_limit or DEFAULT_TIME_LIMIT
    plain, mixed = _build_augmentations(options, 0.5, is_detector)
    phases = [Phase(1.0, size, mixed)]
    if is_detector and size.area > 256**2 and (not epochs or epochs * image_count >= 2000):
        # The run ends on whole images, like those that the model will be given.
        phases = _build_phases(0.8, epochs, size, options, mixed, plain)
    return Recipe(
        name="fine-tuning",
        epochs=epochs,
        time_limit=time_limit,
        batch_size=batch_size,
        phases=phases,
        optimizer="muon" if is_detector or update_count >= _MIN_MUON_UPDATES else "adamw",
        learning_rate=options.lr or (7e-3 if is_detector else 2e-3),
        decay=((0.2, 1), (1, 0.01)),
        warm_up_updates=100,
        max_warm_up_fraction=1 / 20,
        class_scale=3.0,  # Trained class kernels are three times as large as hidden ones.
        backbone_scale=0.25,
    )


def _build_pretraining_recipe(
    image_count: int, size: InputSize, options: Options, is_detector: bool
) -> Recipe:
    epochs = _resolve_epochs(options, 100)
    _, mixed = _build_augmentations(options, 0.7, is_detector)
    return Recipe(
        name="pretraining",
        epochs=epochs,
        time_limit=options.time_limit,
        batch_size=min(options.batch_size or 64, image_count),
        phases=_build_phases(0.6 * is_detector, epochs, size, options, mixed, mixed),
        optimizer="muon",
        learning_rate=options.lr or 3e-3,
        decay=((0.1, 1), (1, 0.01)),
        warm_up_updates=300,
        max_warm_up_fraction=1 / 20,
        norm_decay=0.01,  # It keeps the channels' ranges similar, which int8 needs.
        freeze_early_layers=False,
        backbone_scale=0.5,
    )


def _resolve_epochs(options: Options, default: int) -> int | None:
    return options.epochs or (None if options.time_limit else default)


def _build_augmentations(
    options: Options, default_mosaic: float, is_detector: bool
) -> tuple[Augmentation, Augmentation]:
    """Return the augmentation without mosaics and with them."""
    plain = Augmentation(flip=bool(options.flip), min_visibility=0.25)
    mosaic = default_mosaic if options.mosaic is None else options.mosaic
    return plain, replace(plain, mosaic=mosaic * is_detector)


def _build_phases(
    switch: float,
    epochs: int | None,
    size: InputSize,
    options: Options,
    first: Augmentation,
    last: Augmentation,
) -> list[Phase]:
    """Train on smaller images, at twice the speed, up to the fraction `switch` of the run."""
    switch = int(epochs * switch) / epochs if epochs else switch
    reduced = (max(round(length * 5 / 7 / MULTIPLE) * MULTIPLE, MIN_LENGTH) for length in size)
    first_size = size if options.full_size else InputSize(*reduced)
    if not switch or (first_size, first) == (size, last):  # Each phase costs a compilation.
        return [Phase(1.0, size, first)]
    return [Phase(switch, first_size, first), Phase(1.0, size, last)]
