"""A directory of images for each class, for the classifier. An image is one object."""

from collections import defaultdict
from functools import partial

from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import Entry, Layout, Listing, Object, SplitSource
from keras_yolo.datasets.tree import Tree
from keras_yolo.records import clean_name

FORMAT = "class folders"
WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


def read(files: Tree) -> Layout | None:
    """Return the layout of `files`, or None unless they are in two or more class directories."""
    paths = {image: files.get_parts(image) for image in files.images}
    # A split holds class directories, so `train/1.jpg` beside `bus/1.jpg` is of the class `train`.
    split_directories = {p[0] for p in paths.values() if len(p) > 2 and tree.is_split_name(p[0])}
    if split_directories:
        split_directories = {
            parts[0]
            for parts in paths.values()
            if tree.is_split_name(parts[0]) or parts[0].lower() == tree.EVAL_SPLIT
        }
    elif all(tree.is_split_name(parts[0]) for parts in paths.values() if len(parts) > 1):
        return None
    splits, names = defaultdict(list), set()
    for image, parts in paths.items():
        split = tree.WHOLE_DATASET
        if parts[0] in split_directories:
            split, parts = tree.normalize_split_name(parts[0]), parts[1:]
        if len(parts) > 1 and not tree.IMAGE_DIRECTORY.fullmatch(parts[0]):
            name = clean_name(parts[0])
            names.add(name)
            objects = [Object(name, WHOLE_IMAGE)]
            splits[split].append(Entry("/".join(parts), image, image, objects, fractions=True))
    if len(names) < 2:
        return None
    sources = {
        name: SplitSource(partial(Listing, entries, sorted(names)), [e.origin for e in entries])
        for name, entries in splits.items()
    }
    cause = "in no class directory. Move it into one."
    return Layout(sources, cause, FORMAT, "a directory of images for each class")
