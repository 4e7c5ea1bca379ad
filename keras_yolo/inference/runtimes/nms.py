"""Non-maximum suppression outside the graph, in NumPy and OpenCV."""

import numpy as np

from keras_yolo import boxes, presets
from keras_yolo.inference.runtimes.base import Description, Outputs


def apply_nms(candidates: Outputs, description: Description) -> Outputs:
    """Apply the graph's NMS outside it, for a file without NMS and for Keras without TensorFlow.

    Args:
        candidates: One image's (N, 4) `boxes` and (N, C) `scores`.
        description: The thresholds and the maximum detection count.

    Returns:
        `boxes`, `scores`, `classes` and `count`, by descending score and without padding.
    """
    import cv2

    scores, max_count = candidates["scores"], description.max_detections
    best_scores = scores.max(axis=1)
    box_indices = np.flatnonzero(best_scores > description.score_threshold)
    candidate_count = presets.CANDIDATES_PER_DETECTION * max_count
    box_indices = box_indices[
        np.argsort(-best_scores[box_indices], kind="stable")[:candidate_count]
    ]
    corners = candidates["boxes"][box_indices].clip(-1, 2)
    class_count, scores = scores.shape[1], scores[box_indices].ravel()
    valid_indices = np.flatnonzero(scores > description.score_threshold)
    valid_scores = scores[valid_indices]
    # Greedy NMS visits (box, class) pairs by descending score and stops at `max_count`, so the
    # best pairs usually suffice. The rest are taken in only if they do not.
    pair_count = 4 * max_count
    while True:
        indices = valid_indices
        if pair_count < len(indices):
            indices = indices[valid_scores >= np.partition(valid_scores, -pair_count)[-pair_count]]
        rows, classes = np.divmod(indices, class_count)
        rectangles = boxes.convert_to_xywh(corners[rows])
        rectangles[:, 0] += 4 * classes  # Coordinates span 3, so classes do not overlap.
        rectangles[:, 2:] = rectangles[:, 2:].clip(1e-7)  # OpenCV's IoU of two empty boxes is 1.
        keep = cv2.dnn.NMSBoxes(
            rectangles, scores[indices], 0, description.overlap, top_k=pair_count
        )
        keep = np.asarray(keep, int)[:max_count]
        if len(keep) == max_count or pair_count >= len(valid_indices):
            break
        pair_count *= 2
    return {
        "boxes": corners[rows[keep]].clip(0, 1),
        "scores": scores[indices[keep]],
        "classes": classes[keep],
        "count": np.array(len(keep)),
    }
