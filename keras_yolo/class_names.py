"""Matching the classes of two lists by name."""

from collections.abc import Sequence

import numpy as np

# VOC's spelling of each class that COCO spells differently.
_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def map_class_indices(source_names: Sequence[str], target_names: Sequence[str]) -> np.ndarray:
    """Return the index in `target_names` of each of `source_names`, or -1 if it is absent.

    Names without an exact match are compared without case, and VOC's spellings equal COCO's.
    No two distinct source names get the same index.
    """
    indices = {name: index for index, name in enumerate(target_names)}
    exact = set(source_names)
    unmatched = {_normalize(name): index for name, index in indices.items() if name not in exact}
    for name in source_names:
        if name not in indices:
            indices[name] = unmatched.pop(_normalize(name), -1)
    return np.array([indices[name] for name in source_names], np.int32)


def merge_class_names(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """Return `first`, followed by the names in `second` that match none of it."""
    first = list(dict.fromkeys(first))
    indices = map_class_indices(second, first)
    return first + [name for name, index in zip(second, indices, strict=True) if index < 0]


def _normalize(name: str) -> str:
    name = name.casefold().replace("_", " ")
    return _VOC_TO_COCO.get(name, name)
