"""The input pipeline: a split in, batches of uint8 images and padded targets out."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from keras_yolo import parallel, presets
from keras_yolo.input_size import InputSize, SizeLike, convert_size
from keras_yolo.records import Split
from keras_yolo.training.data.augmentation import Augmentation, render_layout
from keras_yolo.training.data.device_images import DeviceImages
from keras_yolo.training.data.image_loader import ImageLoader
from keras_yolo.training.data.pixel_cache import PixelCache
from keras_yolo.training.data.sampling import BatchSampler

type Batch = tuple[Any, np.ndarray]  # (batch, height, width, 3) images and (batch, M, 5) targets
_PAPER_AUGMENTATION = Augmentation()


class Pipeline:
    """Augmented batches of a split.

    Args:
        split: The labelled images.
        size: The size of the batches' images: N, "WxH" or (height, width).
        batch_size: The number of images in a batch.
        seed: With the step index, it determines each batch.
    """

    def __init__(
        self,
        split: Split,
        size: SizeLike = presets.STAGE_SIZES["detect"],
        batch_size: int = 16,
        seed: int = 0,
    ) -> None:
        self.size, self.batch_size = convert_size(size), batch_size
        self.sampler = BatchSampler(split, batch_size, seed)
        self.steps_per_epoch = self.sampler.steps_per_epoch
        self.loader = ImageLoader(split.samples, self.size)
        self.device_images: DeviceImages | None = None
        self._cache = PixelCache(self.loader.load_image, self.loader.list_related_indices)

    def dataset(
        self,
        augmentation: Augmentation = _PAPER_AUGMENTATION,
        *,
        size: SizeLike | None = None,
        initial_epoch: int = 0,
    ) -> Any:
        """Return a `tf.data.Dataset` of one epoch of (images, targets), for `model.fit`.

        After a pass has been read to its end, the next pass is the next epoch. Iterators are
        independent, and a partial pass changes nothing.

        Args:
            augmentation: The crops, flips and mosaics. Defaults to the paper's.
            size: The height and width of the images. Defaults to the pipeline's.
            initial_epoch: The epoch of the first pass, as in `model.fit`.
        """
        from keras_yolo.training.data.tf_dataset import map_epochs

        size = convert_size(size or self.size)
        return map_epochs(
            lambda step: self.build_batch(step, augmentation, size),
            _build_batch_spec(self.batch_size, size),
            self.steps_per_epoch,
            initial_epoch,
        )

    def build_step_dataset(
        self,
        steps: range,
        augmentation: Augmentation,
        size: InputSize,
        shards: range = range(1),
        shard_count: int = 1,
    ) -> Any:
        """Return a `tf.data.Dataset` of the batches `steps`. Every pass is the same.

        Args:
            steps: Consecutive step indices, counted from the start of epoch 0.
            augmentation: The crops, flips and mosaics.
            size: The height and width of the images.
            shards: The parts of each batch that this process makes, one element each.
            shard_count: The number of parts of a batch, one for each replica.
        """
        import tensorflow as tf

        from keras_yolo.training.data.tf_dataset import map_indices

        row_count = self.batch_size // shard_count

        def build_shard(index: int) -> Batch:
            step, start = steps[index // len(shards)], shards[index % len(shards)] * row_count
            return self.build_batch(step, augmentation, size, slice(start, start + row_count))

        indices = tf.data.Dataset.range(len(steps) * len(shards))
        return map_indices(indices, build_shard, _build_batch_spec(row_count, size))

    def iterate_batches(
        self, steps: range, augmentation: Augmentation, size: InputSize
    ) -> Iterator[Batch]:
        """As `build_step_dataset` for `steps`, `augmentation` and `size`, without `tf.data`."""
        thread_count = parallel.count_usable_cores(max_count=8)
        with ThreadPoolExecutor(thread_count) as executor:
            yield from executor.map(
                lambda step: self.build_batch(step, augmentation, size),
                steps,
                buffersize=thread_count + 1,
            )

    def build_batch(
        self,
        step: int,
        augmentation: Augmentation = _PAPER_AUGMENTATION,
        size: SizeLike | None = None,
        rows: slice = slice(None),
    ) -> Batch:
        """Return the images and targets of one batch.

        Args:
            step: The step index, counted from the start of epoch 0.
            augmentation: The crops, flips and mosaics.
            size: The height and width of the images. Defaults to the pipeline's.
            rows: The examples to return.
        """
        size = convert_size(size or self.size)
        layout, targets = self.sampler.sample_batch(step, augmentation, size)
        layout = layout.select(rows)
        if self.device_images:
            geometry = self.device_images.resolve_layout(layout)
            return self.device_images.render(geometry, size), targets[rows]
        return render_layout(layout, self._cache.__getitem__, size), targets[rows]


def _build_batch_spec(row_count: int, size: InputSize) -> tuple[Any, Any]:
    import tensorflow as tf

    return tf.TensorSpec((row_count, *size, 3), tf.uint8), tf.TensorSpec((row_count, None, 5))
