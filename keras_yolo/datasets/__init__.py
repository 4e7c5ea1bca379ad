"""Readers that convert each dataset format into `Split` records."""

from keras_yolo.datasets.dataset import Dataset, open_dataset, sample_unlabelled_images
from keras_yolo.datasets.loading import load_training_splits
from keras_yolo.datasets.splits import training_splits

__all__ = [
    "Dataset",
    "load_training_splits",
    "open_dataset",
    "training_splits",
    "sample_unlabelled_images",
]
