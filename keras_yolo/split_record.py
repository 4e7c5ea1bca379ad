"""The record of the images that a model was trained and validated on.

It is stored in `settings.json`, `best.keras` and every export. It holds hashes and no file names.
"""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from keras_yolo.images import DIGEST_BYTES


@dataclass(frozen=True, repr=False)
class SplitRecord:
    source_splits: str  # the splits that the validation images came from, joined with "+"
    validation_digests: str  # see `encode_digests`
    training_digests: str  # of all training images, or in early records a uniform sample of 4,096
    training_count: int
    content_fingerprint: str  # of the digests of all the images
    name_fingerprint: str  # of the file names and object counts of all the images

    def __post_init__(self) -> None:
        # Raises if malformed.
        base64.b64decode(self.validation_digests + self.training_digests, validate=True)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any] | None) -> SplitRecord | None:
        """Restore the `fields` that `dataclasses.asdict` gave. Earlier formats give None."""
        return cls(**fields) if fields else None

    @property
    def lists_all_training_images(self) -> bool:
        return self.training_count <= len(decode_digests(self.training_digests))


def encode_digests(digests: Iterable[int]) -> str:
    """Concatenate image `digests`, big-endian, as base64."""
    return base64.b64encode(b"".join(digest.to_bytes(DIGEST_BYTES) for digest in digests)).decode()


def decode_digests(text: str) -> list[int]:
    """Return the digests in `text`, a result of `encode_digests`."""
    data = base64.b64decode(text, validate=True)
    offsets = range(0, len(data), DIGEST_BYTES)
    return [int.from_bytes(data[offset : offset + DIGEST_BYTES]) for offset in offsets]


def compute_fingerprint(*groups: Iterable[object]) -> str:
    """Hash `groups`, ignoring the order of the items within each."""
    text = ascii([sorted(map(str, group)) for group in groups])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
