"""Pairing per-image label files with their images. An uncertain match is reported, not used."""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from keras_yolo.datasets import tree
from keras_yolo.datasets.problems import AMBIGUOUS
from keras_yolo.datasets.tree import Tree, get_base_name, get_directory, get_file_name

type Parts = tuple[str, ...]

# Fewer matching names than this do not show that two directories belong together.
_MIN_DIRECTORY_MATCHES = 5


class Pair(NamedTuple):
    image: str | None
    label: str | None

    @property
    def path(self) -> str:
        return self.image or self.label or ""


def pair_files(
    files: Tree,
    images: Sequence[str],
    labels: Sequence[str],
    read_image_reference: Callable[[str], str] = lambda label: "",
) -> list[Pair]:
    """Pair `labels` with `images`.

    A label belongs to the image of the same name in its own directory or in the mirrored one
    (`labels/a` for `images/a`). Failing that, it belongs to the only such image in a corresponding
    directory (`boxes/a` for `Fotos/a`), or else to the image that its content names.

    Args:
        files: The dataset. Ambiguous files are reported to its problems.
        images: Image paths.
        labels: Label file paths.
        read_image_reference: Returns the image path that a label file states, or "".

    Returns:
        The pairs and the unpaired files, sorted by path, without the ambiguous files.
    """
    matcher = _Matcher(files, images, labels, read_image_reference)
    matcher.match_mirrored_directories()
    if matcher.labels and matcher.images:
        matcher.match_corresponding_directories()
        matcher.match_stated_references()
        matcher.reject_similar_names()
    pairs = matcher.pairs + [Pair(image, None) for image in matcher.images]
    pairs += [Pair(None, label) for label in matcher.labels]
    return sorted(pairs, key=lambda pair: pair[0] or pair[1] or "")


class _Matcher:
    def __init__(
        self,
        files: Tree,
        images: Sequence[str],
        labels: Sequence[str],
        read_image_reference: Callable[[str], str],
    ) -> None:
        self.files = files
        self.images, self.labels = dict.fromkeys(images), dict.fromkeys(labels)  # still unpaired
        self.pairs: list[Pair] = []
        self._read_reference = read_image_reference
        self._paired_directories: set[str] = set()
        self._partners: dict[str, set[str]] = {}  # label directory: corresponding image directories

    def match_mirrored_directories(self) -> None:
        images, labels = self._group_by_mirror(self.images), self._group_by_mirror(self.labels)
        for mirror, label_paths in labels.items():
            by_name = defaultdict(list)
            for image in images.get(mirror, ()):
                by_name[get_base_name(image)].append(image)
                by_name[get_file_name(image)].append(image)  # for `a.jpg.xml`
            self._commit({label: by_name.get(get_base_name(label), []) for label in label_paths})
        self._paired_directories = {
            get_directory(path) for pair in self.pairs for path in pair if path
        }

    def match_corresponding_directories(self) -> None:
        images, labels = tree.group_by_directory(self.images), tree.group_by_directory(self.labels)
        self._partners = _find_corresponding_directories(self.files, labels, images)
        by_name = _index_by_name(self.images)
        candidates = {}
        for label in self.labels:
            partners = self._partners[get_directory(label)]
            candidates[label] = _look_up(by_name, get_base_name(label), partners)
        match_counts = Counter(
            (get_directory(label), get_directory(image))
            for label, matches in candidates.items()
            for image in matches
        )

        def is_certain(label_directory: str, image_directory: str) -> bool:
            # Where other files pair by mirroring, equal names here can be a coincidence.
            if label_directory in self._paired_directories:
                required_count = len(images[image_directory])
            elif image_directory in self._paired_directories:
                required_count = len(labels[label_directory])
            else:
                required_count = len(self.pairs)
            match_count = match_counts[label_directory, image_directory]
            return not self.pairs or match_count >= max(required_count, _MIN_DIRECTORY_MATCHES)

        uncertain = {}
        for label, matches in candidates.items():
            directory = get_directory(label)
            if directory in self._paired_directories:
                matches[:] = [
                    m for m in matches if get_directory(m) not in self._paired_directories
                ]
            if not all(is_certain(directory, get_directory(image)) for image in matches):
                uncertain[label] = matches
        for label, matches in uncertain.items():
            cause = f"has the name of {matches[0]}, but is in an unrelated directory. Move one."
            self._reject([label], matches, cause)
        self._commit(
            {
                label: [image for image in candidates[label] if image in self.images]
                for label in self.labels
            }
        )

    def match_stated_references(self) -> None:
        by_name = _index_by_name(self.images)
        mirrors = self._group_by_mirror(tree.group_by_directory(self.images), is_directory=True)
        candidates = {}
        for label in self.labels:
            directory = get_directory(label)
            path = self._get_stated_path(label)
            if path in self.images:
                candidates[label] = [path]
            elif path:
                directories = set(mirrors.get(self.files.get_mirror(directory), ()))
                if not self._paired_directories:
                    directories |= self._partners[directory]
                candidates[label] = _look_up(by_name, get_file_name(path), directories)
        self._commit(candidates)

    def reject_similar_names(self) -> None:
        """Keep `A.png` from becoming a background image beside `a.txt` or `A.jpg.txt`."""
        similar = defaultdict(list)
        for image in self.images:
            similar[self.files.get_mirror(get_directory(image)), tree.get_match_key(image)].append(
                image
            )
        for label in list(self.labels):
            key = self.files.get_mirror(get_directory(label)), tree.get_match_key(label)
            if matches := similar.get(key):
                cause = f"differs from {matches[0]} in letter case or extension. Rename one."
                self._reject([label], matches, cause)

    def _commit(self, candidates: dict[str, list[str]]) -> None:
        """Pair each label that is the only one for its only candidate, and reject the others."""
        labels_by_image = defaultdict(list)
        multiple = {}
        for label, images in candidates.items():
            if len(images) == 1:
                labels_by_image[images[0]].append(label)
            elif images:
                multiple[label] = images
        matched_images = set(labels_by_image)
        undecided = {}
        for label, images in multiple.items():
            remaining = self._narrow(label, images, matched_images)
            if len(remaining) == 1:
                labels_by_image[remaining[0]].append(label)
            else:
                undecided[label] = remaining
        for image, labels in labels_by_image.items():
            if len(labels) > 1 and not all(_is_copy(labels[0], other) for other in labels[1:]):
                self._reject(labels, [image], f"and {labels[1]} both fit {image}. Remove one.")
                continue
            self.pairs.append(Pair(image, labels[0]))
            del self.images[image], self.labels[labels[0]]
            for copy in labels[1:]:
                del self.labels[copy]
                self.files.problems.add("duplicate", f"{copy}: is a copy of {labels[0]}.", copy)
        for label, images in undecided.items():
            cause = f"fits both {images[0]} and {images[1]}. Rename or remove one."
            self._reject(
                [label], [image for image in images if image not in labels_by_image], cause
            )

    def _narrow(self, label: str, images: list[str], matched_images: set[str]) -> list[str]:
        stated_path = self._get_stated_path(label)
        criteria: list[Callable[[str], bool]] = [
            lambda image: get_directory(image) == get_directory(label),
            lambda image: image == stated_path,
            lambda image: get_file_name(image) == get_file_name(stated_path),
            lambda image: image not in matched_images,
        ]
        for criterion in criteria:
            images = list(filter(criterion, images)) or images
        return images

    def _reject(self, labels: list[str], images: list[str], cause: str) -> None:
        separator = " " if len(labels) > 1 else ": "
        self.files.problems.add(AMBIGUOUS, f"{labels[0]}{separator}{cause}", *labels, *images)
        for label in labels:
            del self.labels[label]
        for image in images:
            self.images.pop(image, None)

    def _get_stated_path(self, label: str) -> str:
        reference = self._read_reference(label).replace("\\", "/")
        return reference and os.path.normpath(os.path.join(get_directory(label), reference))

    def _group_by_mirror(
        self, paths: Iterable[str], is_directory: bool = False
    ) -> dict[Parts, list[str]]:
        groups: dict[Parts, list[str]] = defaultdict(list)
        members = {p: [p] for p in paths} if is_directory else tree.group_by_directory(paths)
        for directory, group in members.items():
            groups[self.files.get_mirror(directory)] += group
        return groups


def _index_by_name(images: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    index: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for image in images:
        for name in (get_base_name(image), get_file_name(image)):
            index[name].setdefault(get_directory(image), []).append(image)
    return index


def _look_up(index: dict[str, dict[str, list[str]]], name: str, directories: set[str]) -> list[str]:
    by_directory = index.get(name, {})
    return [
        image for key in sorted(by_directory.keys() & directories) for image in by_directory[key]
    ]


def _is_copy(first: str, second: str) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _find_corresponding_directories(
    files: Tree, label_directories: Iterable[str], image_directories: Iterable[str]
) -> dict[str, set[str]]:
    """Return the image directories that each label directory may describe."""
    by_identity, by_prefix, by_mirror = defaultdict(set), defaultdict(set), defaultdict(set)
    for directory in image_directories:
        identities = _list_identities(files.get_parts(directory))
        for identity in identities:
            by_identity[identity].add(directory)
        by_mirror[identities[0]].add(directory)
        for length in range(len(identities[0])):
            by_prefix[identities[0][:length]].add(directory)

    def select(parts: Parts, groups: Iterable[set[str]]) -> set[str]:
        return {d for group in groups for d in group if _may_correspond(parts, files.get_parts(d))}

    partners = {}
    for directory in label_directories:
        parts = files.get_parts(directory)
        identities = _list_identities(parts)
        mirror = identities[0]
        # Either side may be flat where the other has subdirectories.
        nested = [by_prefix[mirror], *(by_mirror[mirror[:n]] for n in range(len(mirror)))]
        nested += [
            {d for d in by_prefix[identity] if any(map(tree.is_role_name, files.get_parts(d)))}
            for identity in identities[1:]
        ]
        partners[directory] = select(parts, (by_identity[i] for i in identities)) or select(
            parts, nested
        )
    return partners


def _list_identities(parts: Parts) -> list[Parts]:
    """Strip role and split names. Without a known role name, any one component may be it."""
    identity = tuple(name for name in tree.strip_roles(parts) if not tree.is_split_name(name))
    if any(map(tree.is_role_name, parts)):
        return [identity]
    return [identity, *(identity[:i] + identity[i + 1 :] for i in range(len(identity)))]


def _may_correspond(first: Parts, second: Parts) -> bool:
    """Reject different splits, and numbered peers such as `cam1` and `cam2`."""
    splits = [set(filter(None, map(tree.find_split_in_name, parts))) for parts in (first, second)]
    if all(splits) and splits[0] != splits[1]:
        return False
    first, second = tree.strip_roles(first), tree.strip_roles(second)
    return not any(
        a != b and re.sub(r"\d+", "", a) == re.sub(r"\d+", "", b)
        for a in first
        for b in second
        if a not in second and b not in first
    )
