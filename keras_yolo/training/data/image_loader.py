"""Decoding training images at the resolution that augmentation can use."""

import threading
from collections.abc import Sequence

import numpy as np
from PIL import Image

from keras_yolo import images
from keras_yolo.errors import UserError
from keras_yolo.input_size import InputSize
from keras_yolo.records import Sample
from keras_yolo.training.data.tiles import Tile


class ImageLoader:
    """Decodes samples by index, in any thread.

    Args:
        samples: The samples of a split.
        input_size: The height and width of the network's input.
    """

    def __init__(self, samples: Sequence[Sample], input_size: InputSize) -> None:
        self._samples, self._input_size = samples, input_size
        # A zoomed-in crop can use no more pixels.
        max_height, max_width = (length * 5 // 4 for length in input_size)
        self.sizes = [(min(x.size[0], max_width), min(x.size[1], max_height)) for x in samples]
        self.total_bytes = sum(3 * width * height for width, height in self.sizes)
        self.first_error: UserError | None = None  # `tf.data` passes on only its message.
        self._last_decoded = threading.local()  # the `source` and `image` of a thread's last tile

    def list_related_indices(self, index: int) -> range:
        """Return the indices of all tiles of the same image as `index`, or `index` alone."""
        start, stop = index, index + 1
        if isinstance(self._samples[index], Tile):  # Each image precedes its tiles.
            while isinstance(self._samples[start - 1], Tile):
                start -= 1
            while stop < len(self._samples) and isinstance(self._samples[stop], Tile):
                stop += 1
        return range(start, stop)

    def load_image(self, index: int) -> np.ndarray:
        """Return sample `index` as uint8 RGB, with the width and height `sizes[index]`."""
        try:
            image, full_size = self._decode_sample(index)
        except UserError as error:
            self.first_error = self.first_error or error
            raise
        width, height = self.sizes[index]
        return images.resize_image(image, InputSize(height, width), full_size)

    def _decode_sample(self, index: int) -> tuple[Image.Image, tuple[int, int]]:
        sample = self._samples[index]
        if not isinstance(sample, Tile):
            return images.load(sample.source, min_size=self._input_size)
        last = self._last_decoded
        if getattr(last, "source", None) != sample.source:
            last.image, last.source = images.load(sample.source)[0], sample.source
        crop = last.image.crop(sample.region)
        if index + 1 == len(self._samples) or not isinstance(self._samples[index + 1], Tile):
            last.image = last.source = None  # The image's last tile releases it.
        return crop, sample.size
