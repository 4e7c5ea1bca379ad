"""A network's input size, and the forms in which users give it."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from keras_yolo.errors import UserError, format_argument

type SizeLike = int | str | Sequence[int]  # N for a square, "WxH", or (height, width)
MULTIPLE, MIN_LENGTH, MAX_LENGTH = 32, 64, 4096


class InputSize(NamedTuple):
    """A height and a width in pixels, in the order of a tensor's axes. It prints as "WxH"."""

    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def is_square(self) -> bool:
        return self.height == self.width

    def to_option(self) -> int | str:
        """Return N for a square, or else "WxH", as `settings.json` and messages have it."""
        return self.height if self.is_square else str(self)


def convert_size(size: SizeLike) -> InputSize:
    """Return `size` as an `InputSize`, or raise a `UserError` if it has no known form."""
    lengths: list[Any] = [size]
    if isinstance(size, str):
        if match := re.fullmatch(r"(\d{1,9})(?:[x×](\d{1,9}))?", size.strip().lower()):
            lengths = [int(match[2] or match[1]), int(match[1])]
    elif isinstance(size, Sequence):
        lengths = list(size)
    else:
        lengths *= 2
    if len(lengths) != 2 or not all(isinstance(length, Integral) for length in lengths):
        raise UserError(f"`size` is {size!r}. Give N for a square or WxH, such as 448 or 640x384.")
    return InputSize(*map(int, lengths))


def parse_size(size: SizeLike) -> InputSize:
    """As `convert_size`, but also refuse a `size` that the networks cannot be built for."""
    result = convert_size(size)
    if any(length % MULTIPLE or not MIN_LENGTH <= length <= MAX_LENGTH for length in result):
        raise UserError(
            f"{format_argument('size', result.to_option())}: the width and the height must each be "
            f"a multiple of {MULTIPLE} from {MIN_LENGTH} to {MAX_LENGTH}, as in 320 or 640x384."
        )
    return result
