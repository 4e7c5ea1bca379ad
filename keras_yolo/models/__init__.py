"""The networks. Importing this package lets `keras.saving.load_model` open a saved detector."""

from keras_yolo.startup import import_keras

import_keras()

from keras_yolo.models.networks import build_classifier, build_network
from keras_yolo.models.task_models import ClassificationModel, DetectionModel

__all__ = ["ClassificationModel", "DetectionModel", "build_classifier", "build_network"]
