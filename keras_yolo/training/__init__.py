"""Training. The pipeline, losses and callbacks also work alone, with `compile` and `fit`."""

from keras_yolo.startup import import_keras

import_keras()

from keras_yolo.models.losses.grid import GridLoss
from keras_yolo.models.losses.pyramid import PyramidLoss
from keras_yolo.training.callbacks.learning_rate import StepDecay, WarmUp
from keras_yolo.training.callbacks.validation import MeanAveragePrecision
from keras_yolo.training.data.augmentation import Augmentation
from keras_yolo.training.data.color import RandomColour
from keras_yolo.training.data.pipeline import Pipeline

__all__ = [
    "Augmentation",
    "GridLoss",
    "MeanAveragePrecision",
    "Pipeline",
    "PyramidLoss",
    "RandomColour",
    "StepDecay",
    "WarmUp",
]
