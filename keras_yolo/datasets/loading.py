"""The public way from a dataset's path to the samples that training uses."""

from keras_yolo.datasets.dataset import open_dataset
from keras_yolo.datasets.splits import training_splits
from keras_yolo.errors import UserError
from keras_yolo.files import StrPath
from keras_yolo.records import Split


def load_training_splits(
    *data: StrPath,
    stage: str = "detect",
    train_split: str | None = None,
    val_split: str | None = None,
) -> tuple[Split, Split]:
    """Read the training and validation images that `train` would use, and log any problems.

    Args:
        *data: One or more datasets, each as `open_dataset` takes it. Classes are joined by name.
        stage: `"detect"` for boxes, or `"classify"` for one class per image.
        train_split: The training split. Defaults to `train`.
        val_split: The validation split. Defaults to `val`, or else to a hold-out.

    Returns:
        The training and validation splits, which have the same `class_names`.
    """
    if not data:
        raise UserError("`data` is empty. Pass the path of at least one dataset.")
    datasets = [open_dataset(name, stage) for name in data]
    splits = training_splits(datasets, train_split, val_split)
    for dataset in datasets:
        dataset.problems.show()
    return splits
