"""Drawing boxes and captions on images."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keras_yolo import boxes as geometry
from keras_yolo import images


def draw_boxes(
    source: images.Source | Image.Image | np.ndarray,
    boxes: np.ndarray,
    classes: Sequence[int] | np.ndarray,
    captions: Sequence[str],
    longest_side: int | None = None,
) -> Image.Image:
    """Return a copy of an image with boxes drawn on it.

    Args:
        source: An image file, a Pillow image or an RGB array.
        boxes: (n, 4), in pixels of the full-size image. The first is drawn on top.
        classes: The class index of each box, which selects its color.
        captions: The text above each box, which may be empty.
        longest_side: The size in pixels that a larger image is scaled down to.
    """
    if isinstance(source, Image.Image):
        image, size = source.copy(), source.size
    elif isinstance(source, np.ndarray):
        image, size = Image.fromarray(source), (source.shape[1], source.shape[0])
    else:
        image, size = images.load(source, min_size=longest_side)
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    scaled = geometry.sort_corners(
        boxes / geometry.compute_pixel_scale(size) * geometry.compute_pixel_scale(image.size)
    )
    canvas = ImageDraw.Draw(image)
    line_width = max(2, max(image.size) // 400)
    # The best box comes first in the list and is drawn last, on top.
    for box, class_index, caption in reversed(list(zip(scaled, classes, captions, strict=True))):
        left, top, right, bottom = (round(float(edge)) for edge in box)
        canvas.rectangle(
            (left, top, right, bottom), outline=get_class_color(int(class_index)), width=line_width
        )
        if caption:
            name, space, rest = caption.rpartition(" ")
            words = [_render_text(text, max(11, line_width * 5)) for text in (name + space, rest)]
            width, height = sum(word.width for word in words) + 4, words[1].height
            left, top = max(0, min(left, image.width - width)), max(0, top - height)
            canvas.rectangle(
                (left, top, left + width, top + height), fill=get_class_color(int(class_index))
            )
            image.paste("black", (left + 2, top), words[0])
            image.paste("black", (left + 2 + words[0].width, top), words[1])
    return image


def build_contact_sheet(tiles: Sequence[Image.Image], column_count: int = 4) -> Image.Image:
    """Arrange the images `tiles` in rows of `column_count`."""
    width = max(image.width for image in tiles) + 4
    height = max(image.height for image in tiles) + 4
    column_count = min(column_count, len(tiles))
    sheet = Image.new(
        "RGB", (width * column_count, height * math.ceil(len(tiles) / column_count)), "white"
    )
    for index, image in enumerate(tiles):
        row, column = divmod(index, column_count)
        sheet.paste(image, (column * width + 2, row * height + 2))
    return sheet


def get_class_color(class_index: int) -> tuple[int, ...]:
    """Return the RGB color of `class_index`."""
    # Steps of the golden ratio keep consecutive classes far apart in hue.
    return tuple(
        round(255 * part) for part in colorsys.hsv_to_rgb(class_index * 0.618 % 1, 0.65, 1)
    )


@cache
def find_font_files(text: str) -> list[str]:
    """Return installed fonts that cover the characters of `text`, Matplotlib's own first."""
    from matplotlib import font_manager, ft2font

    regular = [f.fname for f in font_manager.fontManager.ttflist if f.style == "normal"]
    missing, paths = set(map(ord, text)), []
    for path in [str(font_manager.findfont("DejaVu Sans")), *sorted(regular)]:
        covered = missing & ft2font.FT2Font(path).get_charmap().keys()
        if covered and "LastResort" not in path:
            paths.append(path)
            missing -= covered
        if not missing:
            break
    return paths


@cache
def _render_text(text: str, size: int) -> Image.Image:
    """Text as a mask. Names and scores recur, and rendering them costs more than detection."""
    files = [] if text.isascii() else find_font_files(text)
    font = ImageFont.truetype(files[-1], size) if files else ImageFont.load_default(size)
    mask = Image.new("L", (math.ceil(font.getlength(text)), round(size * 1.25)))
    ImageDraw.Draw(mask).text((0, 0), text, fill=255, font=font)
    return mask
