"""Validating the options of a training and applying the defaults that need no model or data."""

import os
from collections.abc import Collection
from dataclasses import asdict, replace

from keras_yolo import presets, weights_file
from keras_yolo.datasets import demo
from keras_yolo.errors import UserError
from keras_yolo.logs import logger
from keras_yolo.runs import Options

# The other defaults depend on the model and the data: see `training/recipes.py`.
DEFAULTS = Options(stage="detect", full_size=False, flip=True, seed=0, color_jitter=0.5)
_CHOICES: dict[str, Collection[str]] = {
    "stage": presets.STAGE_SIZES,
    "model": presets.MODELS,
    "backbone": presets.BACKBONES,
    "recipe": presets.RECIPES,
}
_RANGES = {
    "epochs": (1, 1_000_000),
    "batch_size": (1, 65_536),
    "seed": (0, 2**31 - 1),
    "time_limit": (0.01, 1_000_000),
    "early_stopping": (1, 1_000_000),
    "mosaic": (0, 1),
    "color_jitter": (0, 4),
}


def validate_options(options: Options) -> None:
    """Raise `UserError` if a value in `options` is invalid for every model."""
    for name, choices in _CHOICES.items():
        if (value := getattr(options, name)) is not None:
            presets.require_choice(name, value, choices)
    for name, (minimum, maximum) in _RANGES.items():
        presets.require_range(f"`{name}`", getattr(options, name), minimum, maximum)
    if options.time_limit and "TF_CONFIG" in os.environ:
        raise UserError("With TF_CONFIG set, workers cannot share a `time_limit`. Use `epochs`.")
    if options.lr is not None and not options.lr > 0:
        raise UserError(f"`lr` is {options.lr}. Choose a learning rate above 0, such as 0.001.")


def get_given_values(options: Options) -> dict:
    """Return the fields of `options` that are not None."""
    return {name: value for name, value in asdict(options).items() if value is not None}


def apply_defaults(options: Options) -> Options:
    """Return `options` with `DEFAULTS`, and with the demo's settings if it has no data."""
    options = replace(DEFAULTS, **get_given_values(options))
    if options.data:
        return options
    logger.info("No `data` was given, so this is the demo: generated images of shapes.")
    if options.model is None and options.weights is None:
        logger.info(
            f"Its model, {presets.DEFAULT_MODEL}, is not the 2016 paper's. For the paper's, pass "
            "`model='yolo'` or `model='fast-yolo'`."
        )
    from keras_yolo.workflows.start import select_weights

    weights = select_weights(options, allow_download=False)
    options = replace(options, data=[demo.NAME], weights=weights)
    if options.weights in ("none", "imagenet", *weights_file.BUNDLED):
        options = replace(options, size=options.size or demo.SIZE)
    if options.epochs or options.time_limit:
        return options
    return replace(
        options, epochs=presets.MODELS[options.model or presets.DEFAULT_MODEL].demo_epochs
    )
