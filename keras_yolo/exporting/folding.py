"""Folding batch norm before tracing, as each op and variable slows a graph's conversion."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_yolo.models import DetectionModel
from keras_yolo.models.layers import ConvNorm, Shape


def fold_model(
    model: DetectionModel, wrap_weight: Callable[[Any], Any] = np.asarray
) -> DetectionModel:
    """Return a copy of `model` for tracing only. It shares all layers but those of `ConvNorm`.

    Args:
        model: The detector.
        wrap_weight: Stores each folded kernel and bias. An array is traced as a constant.
    """

    def fold_layer(layer: keras.Layer) -> keras.Layer:
        return _FoldedConv(layer, wrap_weight) if isinstance(layer, ConvNorm) else layer

    return model.with_options(keras.models.clone_model(model.network, clone_function=fold_layer))


class _FoldedConv(ConvNorm):
    def __init__(self, source: ConvNorm, wrap_weight: Callable[[Any], Any]) -> None:
        super().__init__(**source.get_config())
        self._kernel, self._bias = map(wrap_weight, source.fold_norm())

    def build(self, shape: Shape) -> None:
        """Create no weights."""

    def fold_norm(self) -> tuple[Any, Any]:
        return self._kernel, self._bias
