"""A SavedModel that needs TensorFlow alone."""

import errno
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_yolo.errors import UserError
from keras_yolo.exporting.folding import fold_model
from keras_yolo.exporting.image_decoding import decode_image
from keras_yolo.inference.runtimes.base import Description, describe_model
from keras_yolo.inference.runtimes.saved_model import read_description
from keras_yolo.models import DetectionModel

FILE_NAME = "saved_model"
QUANTIZATIONS: tuple[str, ...] = ("none",)
_OWN_ENTRIES = (
    *("saved_model.pb", "fingerprint.pb", "assets"),
    *("variables", "variables/variables.index", "variables/variables.data-*"),
    "**/.DS_Store",
)


def require_own_export(path: Path) -> None:
    """Raise an error unless the directory `path` is empty or holds only a keras_yolo export."""
    if any(path.iterdir()):
        Description.parse(read_description(path))
    for entry in path.rglob("*"):
        if not any(map(entry.relative_to(path).full_match, _OWN_ENTRIES)):
            raise UserError(
                f"{entry}: would be lost when {path} is replaced. "
                "Remove it or choose another output directory."
            )


def write(model: DetectionModel, path: Path, *_: Any, **__: Any) -> None:
    """Write a detector as a float32 SavedModel with NMS, whatever the other `Exporter` arguments.

    Its signatures are `serving_default`, for uint8 images of any size, and `encoded`.

    Args:
        model: The detector.
        path: The output directory.
    """
    model = fold_model(model, tf.Variable)  # A checkpoint has checksums, and constants have none.
    images_spec = tf.TensorSpec((None, None, None, 3), tf.uint8, "images")
    names = tf.constant(model.class_names)

    @tf.function(
        input_signature=[tf.TensorSpec((None, *model.size, 3)), tf.TensorSpec(())],
        autograph=False,
    )
    def detect_resized(images: tf.Tensor, score_threshold: tf.Tensor) -> dict[str, tf.Tensor]:
        detections = model.serve(images, score_threshold=score_threshold)
        is_valid = tf.sequence_mask(detections["count"], model.max_detections)
        detected_names = tf.where(is_valid, tf.gather(names, detections["classes"]), "")
        return detections | {"names": detected_names}

    def detect(images: tf.Tensor, score_threshold: Any = model.score_threshold) -> Any:
        has_input_size = tf.reduce_all(tf.shape(images)[1:3] == list(model.size))
        images = tf.cond(
            has_input_size, lambda: tf.cast(images, tf.float32), lambda: model.stretch(images)
        )
        return detect_resized(images, score_threshold)

    def decode_and_resize(file: tf.Tensor) -> tf.Tensor:
        return model.stretch(decode_image(file)[None])[0]

    def encoded(files: tf.Tensor) -> Any:
        images = tf.map_fn(decode_and_resize, files, fn_output_signature=tf.float32)
        return detect_resized(images, model.score_threshold)

    def make_function(function: Any, *specs: tf.TensorSpec) -> Any:
        return tf.function(function, input_signature=specs, autograph=False)

    module = tf.Module()
    module.weights = list(detect_resized.get_concrete_function().variables)
    module.description = tf.Variable(describe_model(model).to_json(), trainable=False)
    module.detect = make_function(detect, images_spec, tf.TensorSpec(()))
    signatures = {
        "serving_default": make_function(lambda images: detect(images), images_spec),
        "encoded": make_function(encoded, tf.TensorSpec((None,), tf.string, "files")),
    }
    try:
        tf.saved_model.save(module, str(path), signatures)
    except tf.errors.OpError as error:
        # TensorFlow words an I/O error as "<path>; <strerror> [Op:...]".
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(errno.EIO, cause, str(path)) from error
