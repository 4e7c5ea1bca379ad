"""Training, from the user's options to a finished run. Mistakes surface before TensorFlow loads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from keras_yolo import presets, startup, weights_file
from keras_yolo.datasets import open_dataset, tfds, training_splits
from keras_yolo.datasets.dataset import resolve_name
from keras_yolo.errors import UserError
from keras_yolo.files import StrPath
from keras_yolo.inference.tiling import TileLike, normalize_tile
from keras_yolo.input_size import SizeLike, parse_size
from keras_yolo.runs import Options, Run
from keras_yolo.workflows import resuming
from keras_yolo.workflows.train_options import apply_defaults, validate_options

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Trained:
    """A finished run. It can be passed wherever `weights` are."""

    folder: Path
    best: dict[str, float]  # the row of the history whose model is `best.keras`
    history: list[dict[str, float]]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Trained({str(self.folder)!r}, best={self.best})"


def train(
    data: StrPath | Sequence[StrPath] | None = None,
    *,
    stage: str | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    model: str | None = None,
    backbone: str | None = None,
    weights: StrPath | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    size: SizeLike | None = None,
    tile: TileLike = None,
    full_size: bool | None = None,
    flip: bool | None = None,
    seed: int | None = None,
    recipe: str | None = None,
    time_limit: float | None = None,
    early_stopping: int | None = None,
    mosaic: float | None = None,
    color_jitter: float | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    out: StrPath | None = None,
    resume: bool = False,
) -> Trained:
    """Train a detector or a classifier.

    Args:
        data: One or more datasets. Defaults to a generated demo.
        stage: "detect", the default, or "classify".
        train_split: The training split, or several joined as "train+val". Defaults to "train".
        val_split: The validation split. Defaults to "val", or else to a hold-out.
        model: The name of a model. Defaults to that of `weights`, or to "yolo-mobile".
        backbone: A backbone to replace the model's own.
        weights: The initial weights: a run directory, a model file or a preset name.
        epochs: The length of the run. With `resume`, a larger value extends it.
        batch_size: The number of images in an optimizer update.
        lr: The peak learning rate.
        size: The input size: N, "WxH" or (height, width). The grid head needs a square.
            Defaults to that of `weights`, in the images' shape if they share a wide or tall one.
        tile: The side of a tile in image pixels, or "none". By default, tiles are used if the
            objects are too small at `size`.
        full_size: Whether the first phase also trains at `size`.
        flip: Whether half of the images are mirrored. Defaults to True.
        seed: The seed of the initial weights and the batches. Defaults to 0.
        recipe: "fine-tune", the default, or "pretrain". The grid head takes neither.
        time_limit: The minutes into which the whole schedule is fitted.
        early_stopping: Stop after this many epochs without a better validation score.
        mosaic: The probability that an example is a mosaic of four images.
        color_jitter: Saturation and value are scaled by up to `1 + color_jitter`. Defaults to 0.5.
        callbacks: Keras callbacks. Their logs include the validation metrics.
        out: The run directory. Defaults to a new one under `runs/`.
        resume: Whether to continue the run in `out`, or else the newest run.

    Returns:
        The run directory, its best epoch and its history.
    """
    dataset_names = [data] if isinstance(data, str | os.PathLike) else data
    options = Options(
        stage=stage,
        data=list(dict.fromkeys(map(resolve_name, dataset_names))) if dataset_names else None,
        train_split=train_split,
        val_split=val_split,
        model=model,
        backbone=backbone,
        weights=weights_file.resolve_name(weights) if weights else None,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        size=None if size is None else parse_size(size).to_option(),
        tile=normalize_tile(tile),
        full_size=full_size,
        flip=flip,
        seed=seed,
        recipe=recipe,
        time_limit=time_limit,
        early_stopping=early_stopping,
        mosaic=mosaic,
        color_jitter=color_jitter,
    )
    validate_options(options)
    if "TF_CONFIG" in os.environ and out is None:
        raise UserError("With TF_CONFIG set, give every worker the same shared directory as `out`.")
    run, stored = Run(out) if out else None, None
    if resume:
        run = run or resuming.find_newest_run()
        stored = run.read_settings()
        resuming.require_checkpoint(run)
        options = resuming.merge_options(options, apply_defaults(stored.options), run)
    elif run and "TF_CONFIG" not in os.environ:  # The chief may have begun to fill it.
        run.require_unused()
    if _may_be_large(options, run):
        startup.disable_memory_pool()
    options = apply_defaults(options)

    if "TF_CONFIG" in os.environ and any(x.startswith(tfds.PREFIX) for x in options.data or ()):
        from keras_yolo.training.distribution import detect_distribution

        detect_distribution()  # Reading runs TensorFlow ops, and the strategy must precede them.

    datasets = [open_dataset(name, options.stage or "") for name in options.data or ()]
    hold_out_key = stored.hold_out_key if stored else "file_name"
    train_data, val_data = training_splits(
        datasets, options.train_split, options.val_split, hold_out_key
    )
    if run and stored:
        resuming.require_same_images(run, stored, options.data or [], train_data, val_data)
        train_data = train_data.with_classes(stored.class_names)
        val_data = val_data.with_classes(stored.class_names)

    from keras_yolo.workflows.fitting import fit

    directory, best, history = fit(
        options, run, stored, callbacks or (), datasets, train_data, val_data
    )
    return Trained(directory, best, history)


def _may_be_large(options: Options, run: Run | None) -> bool:
    """Return whether the model may be one of `presets.LARGE_MODELS`, before any op has run."""
    weights = run.best if run and run.best.is_file() else options.weights
    if options.model or not weights:
        return options.model in presets.LARGE_MODELS
    return weights_file.read_model_name(weights) in presets.LARGE_MODELS
