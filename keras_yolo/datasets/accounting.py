"""The rule for all formats: each image and label file is either used or reported."""

from collections.abc import Collection

from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import Layout
from keras_yolo.datasets.problems import IN_NO_SPLIT, Problems


class Accounting:
    """Reports to `problems` each file of `layout` that the readers neither use nor report."""

    def __init__(self, layout: Layout, problems: Problems) -> None:
        self.used: set[str] = set()
        self._layout = layout
        self._problems = problems
        self._unread = dict(layout.splits)
        self._pending = {*layout.images, *layout.labels}  # neither used nor reported yet
        self._report_unused_files()

    def record_split(self, name: str, used: Collection[str]) -> None:
        """Record that the split `name` has been read, and that it uses the files `used`."""
        self.used.update(used)
        self._pending.difference_update(used)
        self._unread.pop(name, None)
        self._report_unused_files()

    def _report_unused_files(self) -> None:
        unread_paths = [source.paths for source in self._unread.values()]
        if None in unread_paths:  # A document that has not been parsed may name any image.
            return
        self._pending -= self._problems.paths
        unused = self._pending.difference(*filter(None, unread_paths))
        self._pending -= unused
        self._problems.add_files(IN_NO_SPLIT, sorted(unused), self._layout.unused_cause)
        self._report_unassigned_files()

    def _report_unassigned_files(self) -> None:
        """Report the split `all` beside a training split, because no default selects it."""
        splits = self._layout.splits
        if tree.WHOLE_DATASET in splits and splits.keys() & {"train", "trainval"}:
            named = [
                source.paths or () for name, source in splits.items() if name != tree.WHOLE_DATASET
            ]
            unassigned = set(splits[tree.WHOLE_DATASET].paths or ()).difference(*named)
            cause = "outside the named splits. Move it into one, or use the split train+all."
            self._problems.add_files(IN_NO_SPLIT, sorted(unassigned), cause)
