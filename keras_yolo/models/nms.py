"""Per-class non-maximum suppression, in ops that TFLite has built in."""

from typing import Any

import numpy as np

from keras_yolo.presets import CANDIDATES_PER_DETECTION

_CLASS_GRID_WIDTH = 8
_MIN_COORDINATE, _MAX_COORDINATE = -1, 2
_CLASS_SPACING = 4  # more than the range of a coordinate


def apply_nms(
    boxes: Any,
    scores: Any,
    score_threshold: Any,
    overlap: float,
    max_detections: int,
    from_logits: bool = False,
) -> dict[str, Any]:
    """Reduce candidates to detections.

    Args:
        boxes: (batch, N, 4) boxes, as fractions of the image.
        scores: (batch, N, C) class scores.
        score_threshold: The score that a detection must exceed. It may be a tensor.
        overlap: The IoU above which the weaker of two boxes of one class is dropped.
        max_detections: The number of rows of each output.
        from_logits: Whether `scores` are logits. Only the candidates' sigmoid is then computed.

    Returns:
        `boxes`, `scores`, `classes` and `count`. Rows are sorted by descending score, and are zero
        from `count` on.
    """
    import tensorflow as tf  # Only here, so that the networks also run where it is absent.

    box_count, class_count = scores.shape[1:]
    candidate_count = CANDIDATES_PER_DETECTION * max_detections
    # Each class is translated to its own cell of a grid, so one NMS pass never mixes two classes.
    column_count = min(class_count, _CLASS_GRID_WIDTH)
    row_count = -(-class_count // column_count)
    padded_class_count = row_count * column_count
    x_offsets = np.outer(range(column_count), [_CLASS_SPACING, 0] * 2).astype("f")
    y_offsets = np.outer(range(row_count), [0, _CLASS_SPACING] * 2 * column_count).astype("f")

    def suppress_image(image: tuple[Any, Any]) -> dict[str, Any]:
        boxes, scores = image
        if box_count > candidate_count:
            indices = tf.math.top_k(tf.reduce_max(scores, -1), candidate_count).indices
            boxes, scores = tf.gather(boxes, indices), tf.gather(scores, indices)
        if from_logits:
            scores = tf.sigmoid(scores)
        if padded_class_count > class_count:
            scores = tf.pad(scores, [(0, 0), (0, padded_class_count - class_count)])
        boxes = tf.clip_by_value(boxes, _MIN_COORDINATE, _MAX_COORDINATE)
        scores = tf.reshape(scores, [-1])
        # A broadcast costs a kernel call per innermost row, so two are much faster than one.
        translated = tf.expand_dims(boxes, 1) + x_offsets
        if row_count > 1:
            translated = tf.reshape(translated, [-1, 1, 4 * column_count]) + y_offsets
        keep_indices, count = tf.raw_ops.NonMaxSuppressionV4(
            boxes=tf.reshape(translated, [-1, 4]),
            scores=scores,
            max_output_size=max_detections,
            iou_threshold=overlap,
            score_threshold=score_threshold,
            pad_to_max_output_size=True,
        )
        is_valid = tf.range(max_detections) < count
        keep_indices *= tf.cast(is_valid, tf.int32)
        mask = tf.cast(is_valid, tf.float32)
        selected_boxes = tf.gather(boxes, keep_indices // padded_class_count)
        return {
            "boxes": tf.clip_by_value(selected_boxes, 0, 1) * tf.expand_dims(mask, 1),
            "scores": tf.gather(scores, keep_indices) * mask,
            "classes": keep_indices % padded_class_count,
            "count": count,
        }

    if boxes.shape[0] == 1:  # A loop would add subgraphs, which MediaPipe refuses.
        detections = suppress_image((tf.squeeze(boxes, 0), tf.squeeze(scores, 0)))
        return {name: tf.expand_dims(value, 0) for name, value in detections.items()}
    types = {"boxes": tf.float32, "scores": tf.float32, "classes": tf.int32, "count": tf.int32}
    return tf.map_fn(suppress_image, (boxes, scores), fn_output_signature=types)
