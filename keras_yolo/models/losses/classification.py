"""The classifier's loss."""

import keras
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.models.layers import register


@register
def compute_classification_loss(target: Tensor, logits: Tensor) -> Tensor:
    """Return the cross-entropy, with label smoothing, of each image.

    Args:
        target: The pipeline's (batch, M, 5) targets, whose first row has the image's class.
        logits: The network's (batch, C) output.
    """
    one_hot = ops.one_hot(ops.cast(target[:, 0, 4], "int32"), logits.shape[-1])
    return keras.losses.categorical_crossentropy(one_hot, logits, True, label_smoothing=0.1)
