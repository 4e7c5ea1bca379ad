"""What both detection losses share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo.models.layers import register
from keras_yolo.models.losses.target_format import require_fractions

PADDING_LABEL = -1


class DetectionLoss(keras.losses.Loss):
    """A sum of named terms for each image, in float32.

    The target is (batch, M, 5): left, top, right and bottom as fractions, and a class that is -1
    in the rows that only pad. A row with the class `-2 - c` says that class `c` is unlabelled in
    this image, and excludes it from the loss.

    Args:
        validate_targets: Whether to raise an error for boxes in pixels.
        **kwargs: The arguments of `keras.losses.Loss`.
    """

    term_names: tuple[str, ...]

    def __init__(self, *, validate_targets: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.validate_targets = validate_targets

    def terms(self, target: Tensor, output: Tensor) -> dict[str, Tensor]:
        """Return each term of the loss of the network's `output` for `target`, as (batch,)."""
        raise NotImplementedError

    def call(self, target: Tensor, output: Tensor) -> Tensor:
        loss = sum(self.terms(target, output).values())
        return require_fractions(target, loss) if self.validate_targets else loss

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"validate_targets": self.validate_targets}

    def term_metrics(self) -> list[keras.metrics.Metric]:
        """Return a metric for each term, for `compile(metrics=...)`."""
        return [LossTerm(self, term) for term in self.term_names]


def encode_unlabelled_classes(class_indices: Sequence[int]) -> np.ndarray:
    """Return the class column of the target rows that mark `class_indices` as unlabelled."""
    return PADDING_LABEL - 1 - np.array(class_indices, np.float32)


def compute_class_mask(target: Tensor, class_count: int) -> Tensor:
    """Return (batch, `class_count`): 0 where `target` marks a class as unlabelled, else 1."""
    is_marked = ops.equal(target[..., 4:], encode_unlabelled_classes(range(class_count)))
    return 1 - ops.cast(ops.any(is_marked, 1), "float32")


@register
class LossTerm(keras.metrics.Mean):
    """The mean of one `term` of `loss`. The graph optimizer merges the two computations."""

    def __init__(self, loss: DetectionLoss, term: str) -> None:
        super().__init__(name=f"{term}_loss", dtype="float32")
        self.loss, self.term = loss, term

    def update_state(self, target: Tensor, output: Tensor, sample_weight: Any = None) -> None:
        super().update_state(self.loss.terms(target, output)[self.term], sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {"loss": keras.losses.serialize(self.loss), "term": self.term}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> LossTerm:
        return cls(keras.losses.deserialize(config["loss"]), config["term"])


# A box here is its two corners, each with x and y on the first axis: slicing the last one is slow.
type Corners = tuple[Tensor, Tensor]


def compute_area(top_left: Tensor, bottom_right: Tensor) -> Tensor:
    """Return the area between `top_left` and `bottom_right`, whose first axis is x and y."""
    width, height = ops.unstack(ops.relu(bottom_right - top_left))
    return width * height


def compute_iou_and_union(first: Corners, second: Corners) -> tuple[Tensor, Tensor]:
    """Return the elementwise IoU and union area of the boxes `first` and `second`."""
    intersection = compute_area(ops.maximum(first[0], second[0]), ops.minimum(first[1], second[1]))
    union = ops.maximum(compute_area(*first) + compute_area(*second) - intersection, 1e-12)
    return intersection / union, union
