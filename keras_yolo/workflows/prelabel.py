"""Pre-labelling: a new dataset with copies of the images, and the detections as their labels."""

import io
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import tee
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from keras_yolo import boxes, images, parallel, scan
from keras_yolo.datasets.formats.yolo import RESERVED_NAME
from keras_yolo.datasets.label_writers import WRITERS
from keras_yolo.errors import UserError
from keras_yolo.inference.detector import Detector
from keras_yolo.records import Detections, clean_name

# Separators in list files, characters that Windows or XML forbids, and undecodable bytes.
_UNSAFE_CHARACTER = re.compile(r'[\s.,<>:"/\\|?*#\x00-\x1f\ud800-\udfff]')
_MAX_STEM_BYTES = 200
_PORTABLE_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png"}  # by Pillow's format name
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".heic", ".heif", ".avif")


class _ImageCopy(NamedTuple):
    path: Path
    size: tuple[int, int]  # width and height


def write_dataset(
    inputs: Sequence[tuple[str, str]], detector: Detector, label_format: str, out: Path
) -> Iterator[tuple[str, Detections] | UserError]:
    """Copy images to a new dataset, and label the copies with their detections.

    If the iteration ends early, the dataset is valid and has the images that were yielded.

    Args:
        inputs: The path of each image, and the relative path that its copy is named after.
        detector: The model. Its selected classes are the dataset's classes.
        label_format: A key of `WRITERS`.
        out: The dataset's directory, which is empty or does not exist.

    Yields:
        The path and the detections of each image, or an error if it is unreadable.
    """
    class_names = detector.selected_class_names
    writer = WRITERS[label_format](out, list(map(clean_name, class_names)))
    image_directory = out / writer.image_directory
    sources = [source for source, _ in inputs]
    stems = _create_unique_stems(relative_path for _, relative_path in inputs)
    thread_count = parallel.count_usable_cores(max_count=8)
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # An image without its labels would count as background, so it is moved in after them.
        staging = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".tmp-", dir=out)))
        executor = stack.enter_context(ThreadPoolExecutor(thread_count))
        targets = (staging / stem for stem in stems)
        copies, pending = tee(executor.map(_copy_image, sources, targets, buffersize=thread_count))
        # The model runs on the copies, so the labels also fit those that were encoded again.
        paths = (copy.path for copy in pending if isinstance(copy, _ImageCopy))
        results = stack.enter_context(closing(detector.stream_with_errors(paths)))
        for source, copy in zip(sources, copies, strict=True):
            if isinstance(copy, UserError):
                yield copy
                continue
            if isinstance(detections := next(results), UserError):
                yield detections
                continue
            labels = detections[boxes.compute_areas(detections.boxes) > 0].with_classes(class_names)
            if not image_directory.exists():
                image_directory.mkdir(parents=True)
                stack.callback(writer.write_index)
            writer.add_image(copy.path.name, copy.size, labels.boxes, labels.classes)
            copy.path.move_into(image_directory)
            yield source, labels


def _create_unique_stems(relative_paths: Iterable[str]) -> Iterator[str]:
    """Flatten the paths. Tools pair files by stem, and readers take directory names as splits."""
    used_keys: set[str] = set()
    counts: Counter[str] = Counter()
    for path in relative_paths:
        name = unicodedata.normalize("NFC", str(Path(path).with_suffix("")))
        encoded = _UNSAFE_CHARACTER.sub("_", name).encode()
        stem = base = encoded[-_MAX_STEM_BYTES:].decode(errors="ignore")
        while stem.casefold() in used_keys or RESERVED_NAME.fullmatch(stem):
            counts[base] += 1
            stem = f"{base}-{counts[base] + 1}"
        used_keys.add(stem.casefold())
        yield stem


def _copy_image(source: str, target: Path) -> _ImageCopy | UserError:
    """Write `source` to `target` plus a suffix, as an upright JPEG or PNG without transparency."""
    try:
        inspection, data = images.inspect_image(source), images.read_encoded_bytes(source)
        if inspection.orientation == 1 and (suffix := _find_portable_suffix(data)):
            path = target.with_suffix(suffix)
            path.write_bytes(data)
        else:
            path = target.with_suffix(
                ".jpg" if scan.get_suffix(source) in _LOSSY_SUFFIXES else ".png"
            )
            image, _ = images.load(source)
            image.info = {}  # The EXIF tags and the color profile describe the original.
            image.save(path, quality=95, subsampling=0)
    except UserError as error:
        return error
    return _ImageCopy(path, inspection.size)


def _find_portable_suffix(data: bytes) -> str | None:
    """Return the suffix of an image file that labelling tools show as it is, or else None."""
    with suppress(Image.UnidentifiedImageError):
        image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG"))
        if image.mode in ("RGB", "L") and not image.has_transparency_data:
            return _PORTABLE_SUFFIXES[str(image.format)]
    return None
