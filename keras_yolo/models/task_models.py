"""A network with its class names, preprocessing and postprocessing: what `best.keras` holds."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import ops

from keras_yolo import presets, startup, value_range
from keras_yolo.errors import UserError
from keras_yolo.images import needs_antialiasing
from keras_yolo.input_size import InputSize
from keras_yolo.models.heads import find_head
from keras_yolo.models.heads.base import DetectionHead, get_input_size
from keras_yolo.models.layers import register
from keras_yolo.models.nms import apply_nms
from keras_yolo.split_record import SplitRecord

FORMAT = 3  # Format 2 lacks `tile`; format 1 also lacks `split_record`.
_PREDICTION_BATCH_SIZE = 8


class TaskModel(keras.Model):
    """A network with its class names, which takes images of any size.

    Args:
        network: A result of `build_network` or `build_classifier`.
        class_names: The name of each class index.
        backbone: The name of the network's backbone.
        **kwargs: The arguments of `keras.Model`.
    """

    def __init__(
        self, network: keras.Model, class_names: Sequence[str], backbone: str = "", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.network, self.backbone = network, backbone
        self.head = find_head(network)
        self._class_names = tuple(class_names)
        self.split_record: SplitRecord | None = None  # set by training
        self.built = True
        self.predict_function: Any = None

    @property
    def class_names(self) -> list[str]:
        return list(self._class_names)

    @property
    def size(self) -> InputSize:
        return get_input_size(self.network)

    def stretch(self, images: Tensor) -> Tensor:
        """Resize a batch of `images` to the input size, by the rule of `images.resize_image`."""
        if len(images.shape) != 4 or images.shape[-1] != 3:
            raise ValueError(f"Expected RGB images as (batch, height, width, 3): {images.shape}.")
        size = self.size
        if tuple(images.shape[1:3]) == size:
            return ops.cast(images, "float32")
        import tensorflow as tf

        shape = tf.shape(images)
        return tf.cond(
            needs_antialiasing(shape[1], shape[2], size),
            lambda: tf.image.resize(images, list(size), antialias=True),
            lambda: tf.image.resize(images, list(size)),
        )

    def __call__(self, images: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(_rescale_images(images), *args, **kwargs)

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, but an array skips the input pipeline, which costs more than the model."""
        startup.raise_if_forked()
        if not isinstance(x, np.ndarray) or args or kwargs.keys() - {"verbose"}:
            return super().predict(x, batch_size, *args, **kwargs)
        step = batch_size or _PREDICTION_BATCH_SIZE
        starts = range(0, len(x) or 1, step)
        outputs = [self.predict_on_batch(x[start : start + step]) for start in starts]
        return keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *outputs)

    def predict_on_batch(self, x: Any) -> Any:
        startup.raise_if_forked()
        # On TensorFlow, `predict_function` rescales.
        is_tensorflow = keras.backend.backend() == "tensorflow"
        return super().predict_on_batch(x if is_tensorflow else _rescale_images(x))

    def make_predict_function(self, force: bool = False) -> None:
        if keras.backend.backend() != "tensorflow":
            super().make_predict_function(force)
        elif force or self.predict_function is None:
            import tensorflow as tf

            # Keras's own version generalizes the shapes after two calls, and then resizes images
            # that need none. XLA is left out as well: it is slower on a CPU.
            graph = tf.function(self.predict_step, autograph=False)

            def predict_batch(batches: list[Any]) -> Any:
                images, _, _ = keras.utils.unpack_x_y_sample_weight(batches[0])
                return graph(_rescale_images(images))

            self.predict_function = predict_batch

    def get_config(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "network": keras.saving.serialize_keras_object(self.network),
            "class_names": self.class_names,
            "backbone": self.backbone,
            "split_record": self.split_record and asdict(self.split_record),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        if config.pop("format") > FORMAT:
            raise UserError("The model was saved by a later keras_yolo. Upgrade this one.")
        split_record = SplitRecord.from_dict(config.pop("split_record", None))
        model = cls(keras.saving.deserialize_keras_object(config.pop("network")), **config)
        model.split_record = split_record
        return model


@register
class ClassificationModel(TaskModel):
    """RGB images in 0..255 to (batch, C) probabilities."""

    def call(self, images: Tensor) -> Tensor:
        return ops.softmax(self.network(self.stretch(images)))


@register
class DetectionModel(TaskModel):
    """RGB images in 0..255 to detections: resizing, the network, decoding and NMS.

    Returns `boxes` (batch, N, 4) as fractions of the image, `scores` and `classes` (batch, N), and
    `count` (batch,). Rows are sorted by descending score, and are zero from `count` on.

    Args:
        network: A result of `build_network`.
        class_names: The name of each class index.
        backbone: The name of the network's backbone.
        score_threshold: The score that a detection must exceed.
        overlap: The IoU threshold of NMS.
        max_detections: N, the maximum number of detections per image.
        tile: The side of the tiles that it was trained on, in image pixels. It is the default
            of `Detector(tile=)`. Calling the model does not tile.
        **kwargs: The arguments of `keras.Model`.
    """

    head: DetectionHead

    def __init__(
        self,
        network: keras.Model,
        class_names: Sequence[str],
        backbone: str = "",
        score_threshold: float = presets.DISPLAY_SCORE,
        overlap: float = presets.NMS_OVERLAP,
        max_detections: int = presets.MAX_DETECTIONS,
        tile: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, class_names, backbone, **kwargs)
        if not isinstance(self.head, DetectionHead):
            raise UserError(f"{network.name} is {self.head.description}, which finds no boxes.")
        self.score_threshold, self.overlap = float(score_threshold), float(overlap)
        self.max_detections, self.tile = max_detections, tile

    @property
    def thresholds(self) -> dict[str, Any]:
        return {n: getattr(self, n) for n in ("score_threshold", "overlap", "max_detections")}

    def with_options(self, network: keras.Model | None = None, **thresholds: Any) -> Self:
        """Return a detector that shares this one's weights.

        Args:
            network: Replaces the network.
            **thresholds: `score_threshold`, `overlap` or `max_detections`. None changes nothing.
        """
        changed = {name: value for name, value in thresholds.items() if value is not None}
        network = network or self.network
        model = type(self)(network, self.class_names, self.backbone, **self.thresholds | changed)
        model.split_record, model.tile = self.split_record, self.tile
        return model

    def decode(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Decode the network's raw `output` to (batch, N, 4) boxes and (batch, N, C) scores."""
        boxes, scores = self._decode_with_head(output)
        return boxes, ops.sigmoid(scores) if self.head.decodes_to_logits else scores

    def serve(
        self, images: Tensor, *, with_nms: bool = True, score_threshold: Any = None
    ) -> dict[str, Tensor]:
        """Resize, run the network, decode and apply NMS. `call` and every export trace this.

        Args:
            images: (batch, height, width, 3) RGB in 0..255.
            with_nms: If False, the result is the `boxes` and `scores` of `decode`.
            score_threshold: Replaces the model's. It may be a tensor.

        Returns:
            `boxes`, `scores`, `classes` and `count`.
        """
        output = self.network(self.stretch(images))
        if not with_nms:
            return dict(zip(("boxes", "scores"), self.decode(output), strict=True))
        thresholds = self.thresholds
        if score_threshold is not None:
            thresholds["score_threshold"] = score_threshold
        candidates = self._decode_with_head(output)
        return apply_nms(*candidates, **thresholds, from_logits=self.head.decodes_to_logits)

    def call(self, images: Tensor) -> dict[str, Tensor]:
        return self.serve(images)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.thresholds | {"tile": self.tile}

    def _decode_with_head(self, output: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.decode(output, get_input_size(self.network), len(self._class_names))


def _rescale_images(images: Any) -> Any:
    """Map each image of an array or an eager tensor to 0..255. Symbolic tensors have no values."""
    is_eager = type(images).__name__ == "EagerTensor"
    if not (isinstance(images, np.ndarray) or is_eager):
        return images
    if images.dtype == "uint8" or len(images.shape) != 4:
        return images
    batch = np.asarray(images)
    rescaled = value_range.rescale_batch(batch)
    return images if rescaled is batch else rescaled
