"""The list of scored images that accompanies the results files of a report."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from keras_yolo import files
from keras_yolo.errors import UserError, format_cause
from keras_yolo.records import Split

FILE_NAME = "images.json"


@dataclass(frozen=True)
class Manifest:
    """Results alone do not tell an image without detections from one that was not scored."""

    split: str
    images: list[tuple[str, int | None]]  # the id and the digest of each


def write_manifest(directory: Path, split: Split) -> None:
    """List the images of `split` in `directory`."""
    images = [(str(s.id), s.digest if s.source else None) for s in split.samples]
    files.write_text(directory / FILE_NAME, json.dumps(asdict(Manifest(split.name, images))))


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, if it has one."""
    path = directory / FILE_NAME
    if not path.is_file():
        return None
    try:
        fields = json.loads(files.read_text(path))
        if not isinstance(fields, dict) or fields.keys() != {"split", "images"}:
            return None  # another program's file
        images = [(str(id), digest and int(digest)) for id, digest in fields["images"]]
        return Manifest(str(fields["split"]), images)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{path}: invalid image list ({format_cause(error)}). Evaluate again."
        ) from error


def make_ids_unique(split: Split) -> Split:
    """Append a counter to repeated image ids in `split`, which joined splits can have."""
    counts: Counter[str] = Counter()
    samples = []
    for sample in split.samples:
        counts[key := str(sample.id)] += 1
        samples.append(replace(sample, id=f"{key}#{counts[key]}") if counts[key] > 1 else sample)
    return replace(split, samples=samples)
