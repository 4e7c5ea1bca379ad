"""The head of the classification stage: average pooling and one dense layer, which gives logits."""

from typing import Any

import keras
from keras import KerasTensor as Tensor
from keras import layers

from keras_yolo.models.backbones.base import Features
from keras_yolo.models.heads.base import OUTPUT_LAYER, Head
from keras_yolo.models.losses.classification import compute_classification_loss


class ClassifierHead(Head):
    description = "a classifier"
    class_layers = ("head_classes",)

    def build(self, features: Features, class_count: int, **options: int) -> Tensor:
        x = layers.GlobalAveragePooling2D(name="head_pool")(features[max(features)])
        x = layers.Dense(class_count, name=self.class_layers[0])(x)
        return layers.Activation("linear", dtype="float32", name=OUTPUT_LAYER)(x)

    def build_loss(self, network: keras.Model, class_count: int) -> tuple[Any, list]:
        return compute_classification_loss, []


CLASSIFIER = ClassifierHead()
