"""Choosing the images, the layout and the padded targets of each batch."""

import math
from functools import lru_cache

import numpy as np

from keras_yolo.input_size import InputSize
from keras_yolo.models.losses.base import PADDING_LABEL, encode_unlabelled_classes
from keras_yolo.records import Split
from keras_yolo.training.data.augmentation import Augmentation, Layout


class BatchSampler:
    """Samples batches of `batch_size` from `split`, by `seed` and the step index alone.

    So a resumed run sees the batches of an uninterrupted one, and workers agree on them.
    """

    def __init__(self, split: Split, batch_size: int, seed: int) -> None:
        self.batch_size, self._seed = batch_size, seed
        self.steps_per_epoch = math.ceil(len(split) / batch_size)
        targets = [sample.build_targets() for sample in split.samples]
        self._targets = np.concatenate(targets)
        self._offsets = np.cumsum([0, *map(len, targets)])

        # A mosaic combines images of one group: those with the same unlabelled classes.
        groups: dict[tuple[int, ...], int] = {}
        self._groups = np.array(
            [groups.setdefault(sample.unlabelled_classes, len(groups)) for sample in split.samples]
        )
        self._group_labels = list(map(encode_unlabelled_classes, groups))
        self._group_sizes = np.bincount(self._groups)
        self._group_starts = np.cumsum(self._group_sizes) - self._group_sizes
        self._images_by_group = np.argsort(self._groups, kind="stable")
        self._label_counts = np.array(list(map(len, groups)))[self._groups]

        # Each new row count costs an XLA compilation, and each row costs time in the loss. So
        # the count fits all but the most crowded images, whose batches alone get more rows.
        row_counts = np.diff(self._offsets) * np.array([[1], [2]]) + self._label_counts
        usual_counts = np.quantile(row_counts, 0.999, axis=1, method="lower")
        self._capacities = list(map(_round_up_to_power_of_two, usual_counts))

    def sample_batch(
        self, step: int, augmentation: Augmentation, size: InputSize
    ) -> tuple[Layout, np.ndarray]:
        """Return the layout and (batch, M, 5) targets of `step`, under `augmentation` at `size`."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        order = _shuffle_indices(len(self._groups), self._seed, epoch)
        first = order[(step_in_epoch * self.batch_size + np.arange(self.batch_size)) % len(order)]
        random, groups = np.random.default_rng([self._seed, step, 1]), self._groups[first]
        ranks = random.integers(self._group_sizes[groups], size=(3, self.batch_size))
        partners = self._images_by_group[self._group_starts[groups] + ranks]
        image_indices = np.column_stack([first, *partners])
        is_mosaic = random.random(self.batch_size) < augmentation.mosaic
        capacity = self._capacities[augmentation.mosaic > 0]
        while True:  # A mosaic with too many targets is replaced by its first image.
            seed = [self._seed, step, 2]
            layout = augmentation.sample_layout(image_indices, is_mosaic, size, seed)
            rows, examples = augmentation.transform_targets(layout, self._targets, self._offsets)
            counts = np.bincount(examples, minlength=self.batch_size)
            row_counts = counts + self._label_counts[first]
            if not (overflows := is_mosaic & (row_counts > capacity)).any():
                break
            is_mosaic &= ~overflows

        capacity = max(capacity, _round_up_to_power_of_two(row_counts.max()))
        targets = np.zeros((self.batch_size, capacity, 5), np.float32)
        targets[..., 4] = PADDING_LABEL
        # In the grid head, the first target in a cell keeps it, so their order is shuffled.
        rows = rows[np.lexsort([random.random(len(rows)), examples])]
        targets[examples, np.arange(len(rows)) - (np.cumsum(counts) - counts)[examples]] = rows
        for group, labels in enumerate(self._group_labels):
            if len(labels) and (members := groups == group).any():
                targets[members, -len(labels) :, 4] = labels
        return layout, targets


def _round_up_to_power_of_two(count: float) -> int:
    return 1 << max(int(count) - 1, 0).bit_length()


@lru_cache(maxsize=4)
def _shuffle_indices(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)
