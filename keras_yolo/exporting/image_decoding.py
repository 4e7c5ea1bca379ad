"""Image decoding in TensorFlow ops, with the pixel and orientation rules of `images.py`."""

from collections.abc import Callable

import tensorflow as tf

from keras_yolo import value_range

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_BIT_DEPTH_OFFSET = 24  # The color type follows it.
_GIF_HEADER_BYTES, _GIF_DESCRIPTOR_BYTES = 13, 10
_GIF_EXTENSION, _GIF_GRAPHIC_CONTROL = b"\x21", b"\x21\xf9"
_EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_IFD_ENTRY_BYTES = 12
_JPEG_START_OF_SCAN = b"\xff\xda"


def decode_image(file: tf.Tensor) -> tf.Tensor:
    """Decode an image file, apply its EXIF orientation, and composite transparency over white.

    Args:
        file: A scalar string tensor with the bytes of a JPEG, PNG, BMP or GIF file.

    Returns:
        A (height, width, 3) uint8 RGB tensor.
    """
    image, exif = tf.cond(
        tf.io.is_jpeg(file),
        lambda: (
            tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"),  # Pillow's method
            _find_jpeg_exif(file),
        ),
        lambda: tf.cond(
            _matches_at(file, 0, _PNG_SIGNATURE),
            lambda: (_composite_over_white(_decode_png(file)), _find_png_exif(file)),
            lambda: (_decode_gif_or_bmp(file), tf.constant(b"")),
        ),
    )
    return _apply_orientation(tf.ensure_shape(image, (None, None, 3)), _read_orientation(exif))


def _decode_png(file: tf.Tensor) -> tf.Tensor:
    """Return the uint8 RGBA pixels of the PNG `file`."""

    def decode_16_bit() -> tf.Tensor:
        rgba = tf.cast(tf.io.decode_png(file, 4, tf.uint16), tf.float32)
        rgb, alpha = rgba[..., :3], rgba[..., 3:]
        # `images.py` ignores the transparent color of a 16-bit gray image.
        alpha = tf.where(_matches_at(file, _PNG_BIT_DEPTH_OFFSET + 1, b"\0"), 65535.0, alpha)
        channels = [_reduce_bit_depth(rgb, tf.reduce_min(rgb)), _reduce_bit_depth(alpha, 0.0)]
        return tf.cast(tf.concat(channels, -1), tf.uint8)

    is_16_bit = _matches_at(file, _PNG_BIT_DEPTH_OFFSET, bytes([16]))
    return tf.cond(is_16_bit, decode_16_bit, lambda: tf.io.decode_png(file, 4))


def _reduce_bit_depth(values: tf.Tensor, minimum: tf.Tensor | float) -> tf.Tensor:
    """`value_range.convert_to_uint8` for 16-bit `values`, as floats, that start at `minimum`."""
    maximum = tf.reduce_max(values)
    level_counts = tf.constant([2.0**bits for bits in value_range.BIT_DEPTHS])
    level_count = tf.reduce_min(tf.where(maximum < level_counts, level_counts, level_counts[-1]))
    span = maximum - minimum
    has_low_contrast = (span > 0) & (span < value_range.MIN_CONTRAST * (level_count - 1))
    return tf.cond(
        has_low_contrast & (maximum > 255),
        lambda: tf.round((values - minimum) * (255 / span)),
        lambda: tf.floor(values * (256 / level_count)),
    )


def _decode_gif_or_bmp(file: tf.Tensor) -> tf.Tensor:
    file = tf.cond(_matches_at(file, 0, b"GIF8"), lambda: _make_gif_opaque(file), lambda: file)
    return tf.io.decode_image(file, 3, expand_animations=False)


def _make_gif_opaque(file: tf.Tensor) -> tf.Tensor:
    """Make the first frame's transparent color an opaque white. TensorFlow decodes it as black."""
    global_palette_size = _read_gif_palette_size(file, _GIF_HEADER_BYTES - 3)
    descriptor, control = _skip_gif_extensions(file, _GIF_HEADER_BYTES + global_palette_size)
    canvas = tf.strings.join([b"\0" * 4, _read_bytes(file, 6, 4)])  # left, top, width, height
    tf.debugging.Assert(
        tf.equal(_read_bytes(file, descriptor + 1, 8), canvas),
        ["`files` has a GIF whose first frame does not fill its canvas. Convert it to PNG."],
    )
    local_palette_size = _read_gif_palette_size(file, descriptor + _GIF_DESCRIPTOR_BYTES - 1)
    is_local = local_palette_size > 0
    palette = tf.where(is_local, descriptor + _GIF_DESCRIPTOR_BYTES, _GIF_HEADER_BYTES)
    color_offset = 3 * _read_uint(file, control + 6, 1)
    has_transparency = (control > 0) & tf.equal(_read_uint(file, control + 3, 1) % 2, 1)
    is_in_palette = color_offset < tf.where(is_local, local_palette_size, global_palette_size)

    def replace_color() -> tf.Tensor:
        opaque = _replace_bytes(file, control + 3, b"\0")
        return _replace_bytes(opaque, palette + color_offset, b"\xff" * 3)

    return tf.cond(has_transparency & is_in_palette, replace_color, lambda: file)


def _read_gif_palette_size(file: tf.Tensor, flags_offset: tf.Tensor | int) -> tf.Tensor:
    """Return the size in bytes of the palette that the byte at `flags_offset` declares."""
    flags = _read_uint(file, flags_offset, 1)
    return flags // 128 * 3 * 2 ** (flags % 8 + 1)


def _skip_gif_extensions(file: tf.Tensor, start: tf.Tensor) -> list[tf.Tensor]:
    """Return the offsets of the first frame, and of its graphic control extension or else 0.

    An extension is a 2-byte label and sub-blocks with a 1-byte length, of which the last is empty.
    """

    def skip_extension(offset: tf.Tensor, control: tf.Tensor) -> list[tf.Tensor]:
        [end] = tf.while_loop(
            lambda block: _read_uint(file, block, 1) > 0,
            lambda block: [block + 1 + _read_uint(file, block, 1)],
            [offset + 2],
        )
        return [end + 1, tf.where(_matches_at(file, offset, _GIF_GRAPHIC_CONTROL), offset, control)]

    return tf.while_loop(
        lambda offset, _: _matches_at(file, offset, _GIF_EXTENSION),
        skip_extension,
        [start, _to_int64(0)],
    )


def _composite_over_white(image: tf.Tensor) -> tf.Tensor:
    def composite() -> tf.Tensor:
        rgba = tf.cast(image, tf.float32)
        return tf.cast(tf.round(255 - (255 - rgba[..., :3]) * (rgba[..., 3:] / 255)), tf.uint8)

    return tf.cond(tf.reduce_min(image[..., 3]) < 255, composite, lambda: image[..., :3])


def _apply_orientation(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def transform_if(
        image: tf.Tensor, orientations: list[int], transform: Callable[[tf.Tensor], tf.Tensor]
    ) -> tf.Tensor:
        applies = tf.reduce_any(tf.equal(orientation, _to_int64(orientations)))
        return tf.cond(applies, lambda: transform(image), lambda: image)

    image = transform_if(image, [5, 6, 7, 8], lambda x: tf.transpose(x, (1, 0, 2)))
    image = transform_if(image, [2, 3, 6, 7], lambda x: tf.reverse(x, [1]))
    return transform_if(image, [3, 4, 7, 8], lambda x: tf.reverse(x, [0]))


def _find_jpeg_exif(file: tf.Tensor) -> tf.Tensor:
    """A segment is a 2-byte marker, a 2-byte length that counts itself, and the payload."""

    def is_exif(offset: tf.Tensor) -> tf.Tensor:
        return _matches_at(file, offset, b"\xff\xe1") & _matches_at(file, offset + 4, _EXIF_PREFIX)

    def is_other_segment(offset: tf.Tensor) -> tf.Tensor:
        is_marker = _matches_at(file, offset, b"\xff")
        return is_marker & ~is_exif(offset) & ~_matches_at(file, offset, _JPEG_START_OF_SCAN)

    def skip_segment(offset: tf.Tensor) -> list[tf.Tensor]:
        is_fill_byte = _matches_at(file, offset, b"\xff\xff")
        return [offset + tf.where(is_fill_byte, _to_int64(1), 2 + _read_uint(file, offset + 2, 2))]

    [offset] = tf.while_loop(is_other_segment, skip_segment, [_to_int64(2)])
    payload = _read_bytes(file, offset + 4, _read_uint(file, offset + 2, 2) - 2)
    return tf.where(is_exif(offset), payload, b"")


def _find_png_exif(file: tf.Tensor) -> tf.Tensor:
    """A chunk is a 4-byte length, a 4-byte type, the payload and a 4-byte CRC."""
    file_size = _to_int64(tf.strings.length(file))
    [offset] = tf.while_loop(
        lambda offset: (offset < file_size) & ~_matches_at(file, offset + 4, b"eXIf"),
        lambda offset: [offset + 12 + _read_uint(file, offset, 4)],
        [_to_int64(len(_PNG_SIGNATURE))],
    )
    return _read_bytes(file, offset + 8, _read_uint(file, offset, 4))


def _read_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Return the orientation in the first TIFF directory of `exif`, or 0 if there is none."""
    prefix_size = _to_int64(_matches_at(exif, 0, _EXIF_PREFIX)) * len(_EXIF_PREFIX)
    tiff = _read_bytes(exif, prefix_size, tf.strings.length(exif))
    little_endian = _matches_at(tiff, 0, b"II")

    def read(offset: tf.Tensor | int, byte_count: int) -> tf.Tensor:
        return _read_uint(tiff, offset, byte_count, little_endian)

    directory = read(4, 4)
    entries = directory + 2 + _IFD_ENTRY_BYTES * tf.range(read(directory, 2))
    is_long = tf.equal(read(entries + 2, 2), 4)  # The standard type is SHORT, but LONG occurs.
    values = tf.where(is_long, read(entries + 8, 4), read(entries + 8, 2))
    return tf.reduce_sum(values * _to_int64(tf.equal(read(entries, 2), _ORIENTATION_TAG)))


def _read_bytes(data: tf.Tensor, offset: tf.Tensor | int, count: tf.Tensor | int) -> tf.Tensor:
    """Slice `data` at one offset or a vector of them. Bytes past its end are left out."""
    start = tf.minimum(_to_int64(offset), _to_int64(tf.strings.length(data)))
    return tf.strings.substr(data, start, tf.broadcast_to(_to_int64(count), tf.shape(start)))


def _replace_bytes(data: tf.Tensor, offset: tf.Tensor, replacement: bytes) -> tf.Tensor:
    tail = _read_bytes(data, offset + len(replacement), tf.strings.length(data))
    return tf.strings.join([_read_bytes(data, 0, offset), replacement, tail])


def _read_uint(
    data: tf.Tensor, offset: tf.Tensor | int, count: int, little_endian: tf.Tensor | bool = False
) -> tf.Tensor:
    digits = tf.io.decode_raw(_read_bytes(data, offset, count), tf.uint8, fixed_length=count)
    weights = tf.constant([256**index for index in range(count)], tf.int64)
    return tf.reduce_sum(_to_int64(digits) * tf.where(little_endian, weights, weights[::-1]), -1)


def _matches_at(data: tf.Tensor, offset: tf.Tensor | int, expected: bytes) -> tf.Tensor:
    return tf.equal(_read_bytes(data, offset, len(expected)), expected)


def _to_int64(value: tf.Tensor | int | list[int]) -> tf.Tensor:
    return tf.cast(value, tf.int64)
