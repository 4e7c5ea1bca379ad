"""Writing a detector as a TFLite file or a SavedModel."""

from keras_yolo.startup import import_keras

import_keras()
