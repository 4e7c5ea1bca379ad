"""The complete configuration of a training, resolved once from the options, model and devices."""

import math
from dataclasses import dataclass, replace

from keras_yolo import presets, startup
from keras_yolo.errors import UserError, format_argument
from keras_yolo.inference.tiling import parse_tile
from keras_yolo.models.heads.base import DetectionHead, Head
from keras_yolo.models.task_models import TaskModel
from keras_yolo.runs import Options
from keras_yolo.training import recipes
from keras_yolo.training.distribution import Distribution, memory
from keras_yolo.training.recipes import Recipe

# In a recipe with `accumulate_gradients`, a step takes this many pixels on any device, and again
# for each further `_BYTES_PER_STEP` of an accelerator's memory.
_PIXELS_PER_STEP, _BYTES_PER_STEP = 16 * 448**2, 12 * 10**9


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """What a `Trainer` does."""

    options: Options  # resolved, as `settings.json` stores them; they give this config again
    recipe: Recipe
    seed: int
    color_jitter: float
    early_stopping: int | None  # epochs
    is_pretrained: bool
    images_per_step: int  # on all replicas together
    accumulation_steps: int  # steps per optimizer update


def resolve_config(
    options: Options,
    model: TaskModel,
    image_count: int,
    distribution: Distribution,
    accumulation_steps: int | None = None,
) -> TrainingConfig:
    """Return the configuration of a run.

    Args:
        options: The user's options after `train_options.apply_defaults`, with `weights` set.
        model: The model to train.
        image_count: The size of the training split, after tiling.
        distribution: The devices.
        accumulation_steps: The value of a run that is resumed. Otherwise memory decides.

    Raises:
        UserError: If an option does not apply to `model`, or a step cannot fit in memory.
    """
    assert options.seed is not None and options.color_jitter is not None
    _require_applicable_options(options, model.head)
    recipe = recipes.choose(model.head, image_count, model.size, options)
    images_per_step, accumulation_steps = _split_batch(
        recipe, model, distribution, accumulation_steps
    )
    resolved = replace(
        options,
        epochs=recipe.epochs,
        batch_size=options.batch_size or recipe.batch_size,
        lr=recipe.learning_rate,
        size=model.size.to_option(),
        tile=getattr(model, "tile", None) or "none",
        recipe=None if model.head.uses_paper_recipe else options.recipe or presets.RECIPES[0],
        time_limit=recipe.time_limit,
        mosaic=max(phase.augmentation.mosaic for phase in recipe.phases),
    )
    if model.network.name in presets.MODELS:  # A Darknet network is described by its weights.
        resolved = replace(resolved, model=model.network.name, backbone=model.backbone)
    return TrainingConfig(
        options=resolved,
        recipe=recipe,
        seed=options.seed,
        color_jitter=options.color_jitter,
        early_stopping=options.early_stopping,
        is_pretrained=options.weights != "none",
        images_per_step=images_per_step,
        accumulation_steps=accumulation_steps,
    )


def _require_applicable_options(options: Options, head: Head) -> None:
    if head.uses_paper_recipe and options.recipe:
        raise UserError(
            f"{format_argument('recipe', options.recipe)} does not apply to the grid head, which "
            "always trains by the paper's recipe. Omit it, or choose another `model`."
        )
    for name, value in {"mosaic": options.mosaic, "tile": parse_tile(options.tile)}.items():
        if value and not isinstance(head, DetectionHead):
            raise UserError(
                f"{format_argument(name, value)} does not apply to a classifier, whose examples "
                "have one label. Omit it."
            )


def _split_batch(
    recipe: Recipe, model: TaskModel, distribution: Distribution, step_count: int | None
) -> tuple[int, int]:
    """Return the images per step and the steps per update."""
    batch_size, replica_count = recipe.batch_size, distribution.replica_count
    if replica_count > 1:  # Keras cannot accumulate across replicas.
        return math.ceil(batch_size / replica_count) * replica_count, 1
    # An accelerator reports a failed allocation itself.
    max_images = batch_size if distribution.is_accelerator else _count_fitting_images(model)
    step_count = step_count or math.ceil(batch_size / max_images)
    if recipe.accumulate_gradients:
        max_pixels = _PIXELS_PER_STEP * max(distribution.memory_bytes // _BYTES_PER_STEP, 1)
        step_count = max(step_count, math.ceil(batch_size * model.size.area / max_pixels))
    step_count = min(step_count, batch_size)
    return math.ceil(batch_size / step_count), step_count


def _count_fitting_images(model: TaskModel) -> int:
    estimate, usable_bytes = memory.estimate_memory(model.network), memory.get_usable_memory()
    min_bytes = estimate.fixed_bytes + startup.get_min_batch_size() * estimate.image_bytes
    if usable_bytes < min_bytes:
        size_argument = format_argument("size", model.size.to_option())
        raise UserError(
            f"Training {model.network.name} at {size_argument} needs about "
            f"{min_bytes / 1e9:.1f} GB even for one image per step, and {usable_bytes / 1e9:.1f} "
            "GB is usable. Choose a smaller `size` or `model`."
        )
    return int((usable_bytes - estimate.fixed_bytes) / estimate.image_bytes)
