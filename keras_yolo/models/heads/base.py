"""The interface of a head: the only place that knows the format of a network's output."""

from abc import ABC, abstractmethod
from typing import Any

import keras
from keras import KerasTensor as Tensor

from keras_yolo.input_size import InputSize
from keras_yolo.models.backbones.base import Features
from keras_yolo.records import Split

OUTPUT_LAYER = "output"  # the last layer of every head, which computes in float32


class Head(ABC):
    """A head holds no weights. Its methods take the network, which may come from a stored file.

    Attributes:
        description: Its name in the training log.
        class_layers: The names of the layers whose last outputs are the classes, one each. They
            also identify the head in a stored network, so no other head may use them.
        box_layers: The names of the other output layers.
        required_strides: The strides at which `build` needs a feature map.
        has_fixed_size: Whether a network accepts only the square input that it was built for.
        uses_paper_recipe: Whether it always trains by the paper's recipe.
        new_classes_start_at_mean: Whether a class that replaces trained ones starts from their mean
            weights, instead of random ones.
    """

    description: str
    class_layers: tuple[str, ...]
    box_layers: tuple[str, ...] = ()
    required_strides: tuple[int, ...] = ()
    has_fixed_size = False
    uses_paper_recipe = False
    new_classes_start_at_mean = False

    @abstractmethod
    def build(self, features: Features, class_count: int, **options: int) -> Tensor:
        """Apply the head's layers.

        Args:
            features: The backbone's feature maps by stride.
            class_count: The number of classes.
            **options: Keywords of `build_network`. A head ignores those of other heads.

        Returns:
            The network's float32 output.
        """

    @abstractmethod
    def build_loss(
        self, network: keras.Model, class_count: int
    ) -> tuple[Any, list[keras.metrics.Metric]]:
        """Return the loss and metrics that train `network` on targets of `class_count` classes."""

    def read_options(self, network: keras.Model, class_count: int) -> dict[str, int]:
        """Return the options of `build` that gave `network`, which has `class_count` classes."""
        return {}

    def count_class_groups(self, network: keras.Model) -> int:
        """Return how many times a class layer of `network` repeats its outputs."""
        return 1

    def initialize_weights(self, network: keras.Model, class_count: int) -> None:  # noqa: B027
        """Adjust the random weights of a new `network` with `class_count` classes."""

    def adapt_backbone(self, network: keras.Model) -> None:  # noqa: B027
        """Adjust the pretrained backbone of `network` to this head, which is untrained."""

    def describe_limitations(self, network: keras.Model, split: Split) -> str | None:
        """Return a message if `network` cannot represent some objects of `split`."""
        return None


class DetectionHead(Head):
    """A head whose output decodes to boxes.

    Attributes:
        decodes_to_logits: Whether `decode` returns logits instead of scores.
    """

    decodes_to_logits = False

    @abstractmethod
    def decode(self, output: Tensor, size: InputSize, class_count: int) -> tuple[Tensor, Tensor]:
        """Decode a network's output.

        Args:
            output: The raw output for a batch.
            size: The network's input size.
            class_count: The number of classes.

        Returns:
            (batch, N, 4) boxes as fractions of the image, and (batch, N, C) scores or logits.
        """


def get_input_size(network: keras.Model) -> InputSize:
    """Return the height and width of the images that `network` takes."""
    return InputSize(*network.input_shape[1:3])
