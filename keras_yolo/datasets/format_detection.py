"""Detecting a dataset's format from the content of its files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from keras_yolo import images, scan
from keras_yolo.datasets import demo, tfds, tree
from keras_yolo.datasets.annotations import Layout
from keras_yolo.datasets.formats import FORMAT_NAMES, READERS, class_folders, yolo, yolo_yaml
from keras_yolo.datasets.formats.reader import Reader, read_content
from keras_yolo.datasets.formats.yolo_config import describes_dataset, read_config
from keras_yolo.datasets.problems import Problems
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError

_SUPPORTED = (
    f"These formats are read: {FORMAT_NAMES}, tfds:NAME, and a directory for each class with "
    "`stage='classify'`. Export the labels as one of them."
)
_YOLO = next(reader for reader in READERS if reader.name == yolo.FORMAT)
_LABEL_SUFFIXES = tuple({reader.suffix for reader in READERS})
_IMAGE_SUFFIX = re.compile("|".join(map(re.escape, images.SUFFIXES)).encode(), re.IGNORECASE)

type LabelFiles = dict[Reader | None, list[str]]  # None has the files that no reader recognizes


def detect_layout(name: str, problems: Problems, whole_images: bool) -> Layout:
    """Detect the format of a dataset, and return its layout.

    Args:
        name: The result of `dataset.resolve_name`.
        problems: Receives what is repaired, skipped or unused.
        whole_images: Whether each image has one class instead of boxes.
    """
    if name == demo.NAME:
        return demo.read(whole_images)
    if name.startswith(tfds.PREFIX):
        return tfds.read(name.removeprefix(tfds.PREFIX), whole_images)
    if not os.path.exists(name):
        raise UserError(f"{name}: no such file or directory. Check the path given as `data`.")
    if os.path.isdir(name):
        return _read_directory(Tree(name, problems), whole_images)
    directory, suffix = os.path.dirname(name), scan.get_suffix(name)
    if suffix in (".yaml", ".yml"):
        files = Tree(yolo_yaml.find_root(name, read_config(name)), problems)
        return _read_labels(files, _classify_files(files), _YOLO, name)
    if suffix in (".data", ".names"):
        files = Tree(directory, problems)
        return _read_labels(files, _classify_files(files), _YOLO)
    reader = _probe_file(name) if os.path.isfile(name) else None
    if reader and not reader.per_image:
        is_nested = tree.LABEL_DIRECTORY.fullmatch(os.path.basename(directory))
        files = Tree(os.path.dirname(directory) if is_nested else directory, problems, True)
        # The user selected this document, so the directory's other files are not expected in it.
        return replace(_read_labels(files, {reader: [name]}, reader), images=())
    raise UserError(
        f"{name}: pass the dataset's directory, unpacked, or its data.yaml or label document. "
        f"{_SUPPORTED}"
    )


def _read_directory(files: Tree, whole_images: bool) -> Layout:
    root = files.root
    if not whole_images:
        labels = _classify_files(files)
        configs = _find_configs(files)
        reader = _select_reader(labels)
        if configs and (labels[_YOLO] or not reader):
            default = [path for path in configs if path == os.path.join(root, "data.yaml")]
            if len(default or configs) > 1:
                raise UserError(
                    f"{root}: holds both {configs[0]} and {configs[1]}. Pass one as `data`."
                )
            return _read_labels(files, labels, _YOLO, (default or configs)[0])
        # Text files named like the images may all be malformed. Parsing them names the cause.
        if reader or any(
            _is_named_like_image(files, p) for p in scan.filter_by_suffix(labels[None], ".txt")
        ):
            return _read_labels(files, labels, reader or _YOLO)
    if layout := class_folders.read(files):
        return replace(layout, root=root, images=files.images)
    counts = Counter(scan.get_suffix(path) or "other" for path in files.files).most_common(6)
    content = ", ".join(f"{n} {suffix}" for suffix, n in counts) + " files" if counts else "nothing"
    if whole_images:
        raise UserError(f"{root}: found {content}, but no directories of two or more classes.")
    raise UserError(f"{root}: no labels recognized; found {content}. {_SUPPORTED}")


def _find_configs(files: Tree) -> list[str]:
    paths = [path for path in files.files if path.endswith((".yaml", ".yml", ".YAML", ".YML"))]
    return [path for path in paths if describes_dataset(read_content(path)[: 2**20])]


def _probe_file(path: str) -> Reader | None:
    content, suffix = read_content(path), scan.get_suffix(path)
    return next((r for r in READERS if r.suffix == suffix and r.probe(content)), None)


def _is_named_like_image(files: Tree, path: str) -> bool:
    return not yolo.is_reserved_name(path) and tree.get_match_key(path) in files.image_keys


def _classify_files(files: Tree) -> LabelFiles:
    """Assign every possible label file to the reader that recognizes it."""
    labels: LabelFiles = defaultdict(list)
    image_names = {path[path.rfind(os.sep) + 1 : path.rfind(".")] for path in files.images}
    image_names -= {name for name in image_names if yolo.RESERVED_NAME.fullmatch(name)}
    candidates = scan.filter_by_suffix(files.files, *_LABEL_SUFFIXES)
    for directory, paths in tree.group_by_directory(candidates).items():
        start, suffix = len(os.path.join(directory, "")), ""
        per_image: list[str] = []
        for path in paths:
            # Once a directory has a per-image format, its other files that are named like images
            # need no probe, because parsing checks each of them.
            if suffix and path.endswith(suffix) and path[start : -len(suffix)] in image_names:
                per_image.append(path)
                continue
            reader = _probe_file(path)
            labels[reader].append(path)
            if reader and reader.per_image:
                suffix, per_image = reader.suffix, labels[reader]
    return labels


def _select_reader(labels: LabelFiles) -> Reader | None:
    """Return the first reader that labels at least half as many images as the best one."""
    readers = [reader for reader in READERS if labels[reader]]
    if len(readers) < 2:
        return next(iter(readers), None)
    counts = {reader: _estimate_image_count(reader, labels[reader]) for reader in readers}
    return next(reader for reader in readers if 2 * counts[reader] >= max(counts.values()))


def _estimate_image_count(reader: Reader, paths: Sequence[str]) -> int:
    if reader.per_image:
        return len(paths)
    # The end of each file name identifies it well enough, without parsing the document.
    name_endings = {
        content[max(match.start() - 12, 0) : match.start()]
        for content in map(read_content, paths)
        for match in _IMAGE_SUFFIX.finditer(content)
    }
    return len(name_endings)


def _read_labels(
    files: Tree, labels: LabelFiles, reader: Reader, config_path: str | None = None
) -> Layout:
    """Read the dataset with `reader`, and report the label files that it leaves unread."""
    own, unrecognized = list(labels.get(reader, ())), []
    document_names = set() if reader.per_image else set(map(_get_document_name, own))
    for path in scan.filter_by_suffix(labels.get(None, ()), reader.suffix):
        if reader.per_image:
            is_label = _is_named_like_image(files, path) or _is_empty_label(files, path)
        else:
            is_label = _get_document_name(path) in document_names
        if is_label:  # It is empty or damaged, which parsing tells apart.
            own.append(path)
        elif reader is not _YOLO:  # Other text files are lists and notes.
            unrecognized.append(path)
    own.sort()
    files.problems.add_files("unreadable label file", unrecognized, f"not {reader.name}.")
    unread = list(unrecognized)
    for other, paths in labels.items():
        if other and other is not reader:
            cause = f"{other.name} is not read, because the dataset is {reader.name}."
            files.problems.add_files("several formats", paths, cause)
            unread += paths
    if config_path:
        layout = yolo_yaml.read(files, own, config_path, read_config(config_path))
    else:
        layout = reader.read(files, own)

    def get_key(path: str) -> tuple[tuple[str, ...], str]:
        return files.get_mirror(tree.get_directory(path)), tree.get_match_key(path)

    unread_by_key = {get_key(path): path for path in unread}
    return replace(
        layout,
        format=reader.name,
        labels_expected=reader.labels_expected,
        root=files.root,
        images=files.images,
        labels=own + unread,
        find_unread_label=lambda image: unread_by_key.get(get_key(image)),
    )


def _get_document_name(path: str) -> tuple[str, ...]:
    """Return a name that is equal for the documents of different splits."""
    words = tree.split_words(tree.get_base_name(path))
    return tuple(word for word in words if not tree.is_split_name(word))


def _is_empty_label(files: Tree, path: str) -> bool:
    """An empty `test.txt` is a label only beside `test.png`; other names need no image."""
    if read_content(path)[:1024].strip(b"\xef\xbb\xbf \t\r\n"):
        return False
    is_list = tree.find_split_in_name(tree.get_base_name(path)) or yolo.is_reserved_name(path)
    return not is_list or tree.get_match_key(path) in files.image_keys
