"""The splits of formats in which one label file, a document, describes many images."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from keras_yolo.datasets import shapes, tree
from keras_yolo.datasets.annotations import Entry, Layout, Listing, Object, SplitSource
from keras_yolo.datasets.formats.parsing import translate_errors
from keras_yolo.datasets.problems import AMBIGUOUS
from keras_yolo.datasets.references import PathIndex, find_outside_file, is_exact_match
from keras_yolo.datasets.split_names import assign_directory_splits, select_split_names
from keras_yolo.datasets.tree import Tree
from keras_yolo.errors import UserError

# Larger splits are parsed on first use, so that evaluating on `val` does not parse `train`.
MAX_EAGER_BYTES = 8 * 2**20
_FORMAT_QUALIFIER = re.compile(r"[-_.]coco(?=\.json$)", re.IGNORECASE)  # as in `a_coco.json`


@dataclass(slots=True)
class Record:
    """What a document states about one image."""

    reference: str  # the image's path, as written
    objects: list[Object] | None = None  # None if labels are withheld
    size: tuple[float, float] | None = None
    id: str | int | None = None
    fractions: bool = False
    split: str | None = None
    error: UserError | None = None  # why the image must be skipped

    def parse_objects(
        self, path: str, format_name: str, parse: Callable[[], Iterable[Object]]
    ) -> Record:
        """Set `objects` from `parse`, or `error` if that fails, and return the record.

        The error names the file `path` and its `format_name`.
        """
        try:
            with translate_errors(f"{path}, image {self.reference}", format_name):
                self.objects = list(parse())
        except UserError as error:
            self.error = error
        return self


@dataclass
class Document:
    records: list[Record]
    class_names: Sequence[str] = ()
    category_ids: dict[str, int | str] = field(default_factory=dict)


def detect_fractions(records: Sequence[Record]) -> None:
    """Mark the `records` of a pixel format as fractions if none of their boxes exceeds 1."""
    if shapes.are_fractions(item.box for record in records for item in record.objects or ()):
        for record in records:
            record.fractions = True
            for item in record.objects or ():
                item.area = None


def build_layout(
    files: Tree,
    paths: Sequence[str],
    parse: Callable[[str], Document],
    *,
    states_splits: bool = False,
    omits_background: bool = False,
) -> Layout:
    """Assign documents to splits, and find the images of their records.

    Args:
        files: The dataset.
        paths: Its documents.
        parse: Reads one document.
        states_splits: Whether records can state their split, so that none is parsed lazily.
        omits_background: Whether the format has no record for an image without objects.
    """
    builder = _SplitBuilder(files, paths, parse)
    sources = builder.sources
    may_split_by_directory = builder.may_split_by_directory()
    is_eager = states_splits or omits_background or may_split_by_directory
    for name, documents in builder.documents.items():
        size = sum(os.path.getsize(path) for path in documents if os.path.exists(path))
        if size > MAX_EAGER_BYTES and not is_eager:
            sources[name] = SplitSource(partial(builder.create_listing, name), None)
        else:
            builder.load(name)
    layout = Layout(sources, "no label file lists it. Label it to use it.")
    if may_split_by_directory and builder.split_by_directory():
        layout.legacy_split = "+".join(sources)
    if omits_background and not files.is_partial:
        builder.add_background_images()
    return layout


class _SplitBuilder:
    def __init__(self, files: Tree, paths: Sequence[str], parse: Callable[[str], Document]) -> None:
        self.sources: dict[str, SplitSource] = {}
        self._files, self._parse = files, parse
        self._index = PathIndex(files)
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._parsed: dict[str, dict[str, Document]] = defaultdict(dict)
        self._errors: dict[str, UserError] = {}
        self._loaded: set[str] = set()

        by_directory = tree.group_by_directory(paths)
        parts = {d: files.get_parts(d) for d in [*files.images_by_directory, *by_directory]}
        labelled = [parts[directory] for directory in by_directory]
        if any(tree.is_eval_name(tree.get_base_name(path)) for path in paths):
            labelled += [p for p in parts.values() if any(map(tree.is_eval_name, p))]
        split_of = assign_directory_splits(parts.values(), labelled)
        self._directory_splits = {directory: split_of[parts[directory]] for directory in parts}
        self._image_splits = {self._directory_splits[d] for d in files.images_by_directory}
        # Where each directory has its own document, no document describes another's images.
        mirrors = set(map(files.get_mirror, by_directory))
        image_mirrors = map(files.get_mirror, files.images_by_directory)
        self._is_beside_images = len(mirrors) > 1 and not mirrors.isdisjoint(image_mirrors)
        self.documents: dict[str, list[str]] = defaultdict(list)
        for directory, siblings in by_directory.items():
            names = [tree.get_base_name(path) for path in siblings if not self._is_per_image(path)]
            by_name = select_split_names(names)
            for path in siblings:
                split = by_name.get(tree.get_base_name(path)) or self._directory_splits[directory]
                self.documents[split or tree.WHOLE_DATASET].append(path)

    def load(self, name: str) -> None:
        """Parse the documents of the split `name`, and update the source of each split in them."""
        self._loaded.add(name)
        changed = set()
        for path in self.documents[name]:
            try:
                document = self._parse(path)
            except UserError as error:
                self._files.problems.skip(error, path)
                if not self._is_per_image(path):
                    self._errors[name] = error
                    changed.add(name)
                continue
            splits = {record.split or name for record in document.records} or {name}
            self._add_entries(name, path, document.records)
            for split in splits:
                self._parsed[split][path] = Document(
                    [], document.class_names, document.category_ids
                )
            changed |= splits
        for split in sorted(changed):
            self._entries[split] = self._remove_duplicates(self._entries[split])
            self._update_source(split)

    def may_split_by_directory(self) -> bool:
        """Return whether no document is named after a split, but an image directory is."""
        return list(self.documents) == [tree.WHOLE_DATASET] and "train" in self._image_splits

    def split_by_directory(self) -> bool:
        """Assign the loaded images to the splits that their directories name, if there are two.

        Returns:
            Whether the images were assigned. Splits that the records state take precedence.
        """
        if list(self.sources) != [tree.WHOLE_DATASET] or self._errors:
            return False
        entries = self._entries[tree.WHOLE_DATASET]
        directories = [self._get_directory_parts(entry) for entry in entries]
        split_of = assign_directory_splits((), directories)
        if "train" not in split_of.values() or len(set(split_of.values()) - {None}) < 2:
            return False
        documents = self._parsed[tree.WHOLE_DATASET]
        self._entries.clear()
        self.sources.clear()
        for entry, directory in zip(entries, directories, strict=True):
            self._entries[split_of[directory] or tree.WHOLE_DATASET].append(entry)
        for split in sorted(self._entries):
            self._parsed[split] = documents
            self._update_source(split)
        return True

    def add_background_images(self) -> None:
        """Add the unlisted images of each directory whose listed images are all in one split."""
        splits_by_directory = defaultdict(set)
        listed = set(self._files.problems.paths)
        for split, entries in self._entries.items():
            for image in (str(entry.image) for entry in entries if entry.image):
                splits_by_directory[tree.get_directory(image)].add(split)
                listed.add(image)
        for image in self._files.images:
            splits = splits_by_directory[tree.get_directory(image)]
            if image not in listed and len(splits) == 1 and not self._errors:
                self._entries[min(splits)].append(Entry(tree.get_stem(image), image, image))
        for split in self.sources:
            self._update_source(split)

    def create_listing(self, name: str) -> Listing:
        if name in self.documents and name not in self._loaded:
            self.load(name)
        if name in self._errors:
            raise self._errors[name]
        documents, entries = self._parsed[name], self._entries[name]
        class_names = dict.fromkeys(n for d in documents.values() for n in d.class_names)
        category_ids = {n: id for d in documents.values() for n, id in d.category_ids.items()}
        if len(set(category_ids.values())) < len(category_ids):  # Each document has its own ids.
            category_ids = {}
        if not category_ids and len({entry.id for entry in entries}) < len(entries):
            for entry in entries:
                if entry.image:
                    entry.id = "/".join(self._files.get_parts(str(entry.image)))
        return Listing(entries, list(class_names), category_ids, list(documents))

    def _update_source(self, name: str) -> None:
        paths = [*self._parsed[name], *(p for entry in self._entries[name] for p in entry.paths)]
        source = self.sources.setdefault(name, SplitSource(partial(self.create_listing, name)))
        source.paths = paths

    def _get_directory_parts(self, entry: Entry) -> tuple[str, ...]:
        if entry.image:
            return self._files.get_parts(tree.get_directory(str(entry.image)))
        return tuple(re.split(r"[/\\]", entry.origin.partition(", image ")[2])[:-1])

    def _is_per_image(self, path: str) -> bool:
        paths = (path, _FORMAT_QUALIFIER.sub("", path))
        return any(tree.get_match_key(p) in self._files.image_keys for p in paths)

    def _add_entries(self, name: str, path: str, records: Sequence[Record]) -> None:
        def accept(directory: str) -> bool:
            if subset_directory in self._files.images_by_directory:
                return directory == subset_directory
            if self._directory_splits[directory] == name != self._directory_splits[base]:
                return True  # as `val2017/` is for `annotations/instances_val2017.json`
            if self._is_beside_images:
                return self._files.get_mirror(directory) == self._files.get_mirror(base)
            # Where a split has a directory of its own, another split's file is a different image.
            has_directory = name in self._image_splits
            return not has_directory or self._directory_splits[directory] in (name, None)

        base, problems = tree.get_directory(path), self._files.problems
        # CVAT pairs `annotations/instances_<subset>.json` with `images/<subset>/`.
        subset = tree.get_base_name(path).partition("instances_")[2]
        subset_directory = os.path.join(tree.get_directory(base), "images", subset)
        matches = self._index.resolve((record.reference for record in records), base, accept)
        exact = {m[0] for ref, m in matches.items() if len(m) == 1 and is_exact_match(ref, m[0])}
        for record in records:
            reference, images = record.reference, matches[record.reference]
            origin = f"{path}, image {reference}"
            if len(images) > 1:
                cause = f"fits both {images[0]} and {images[1]}. Add its directory and extension."
                problems.add(AMBIGUOUS, f"{origin}: {cause}", *images)
                continue
            image = images[0] if images else find_outside_file(self._files, reference, base)
            if image in exact and not is_exact_match(reference, image):
                image = None  # `a.png` has a record of its own, so it is not `a.jpg` converted.
            if record.error:
                problems.skip(record.error, image)
                continue
            id = tree.get_stem(reference.replace("\\", "/")) if record.id is None else record.id
            entry = Entry(id, image, origin, record.objects, record.size, record.fractions)
            self._entries[record.split or name].append(entry)

    def _remove_duplicates(self, entries: list[Entry]) -> list[Entry]:
        """Keep one of the entries that share an image if their objects agree, and else none."""
        groups = defaultdict(list)
        for index, entry in enumerate(entries):
            groups[entry.image or index].append(entry)
        unique = []
        for image, group in groups.items():
            first, *others = [entry for entry in group if entry.objects is not None] or group[:1]
            if any(other.objects != first.objects for other in others):
                paths = dict.fromkeys(e.origin.partition(", image ")[0] for e in (first, *others))
                message = (
                    f"{image}: has {len(others) + 1} records with different objects in "
                    f"{' and '.join(list(paths)[:2])}. Keep one of them."
                )
                self._files.problems.add(AMBIGUOUS, message, str(image))
                continue
            if others:
                self._files.problems.add("duplicate", f"{others[0].origin}: is listed twice.")
            unique.append(first)
        return unique
