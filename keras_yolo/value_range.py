"""The rule that maps pixel values of any dtype and bit depth to 0..255."""

import numpy as np

BIT_DEPTHS = (8, 10, 12, 14, 16)
_OVERSHOOT = 0.25  # of the range; bicubic and Lanczos resampling ring at edges
MIN_CONTRAST = 1 / 8  # of the range
_MAX_MAGNITUDE = 1e30  # Float TIFFs mark missing data with NaN or a value near float32's limit.
_MAX_NORMALIZED_VALUE = 4  # ImageNet's mean and std take 255 to 2.64.


def convert_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale `values` by the smallest of 0..1 and 8, 10, 12, 14 or 16 bits that holds them.

    If none holds them, or they span less than an eighth of it, their minimum becomes 0 and their
    maximum 255. Integers in 0..255 are always unchanged. Missing values become 0.
    """
    if values.dtype == bool:
        return values * np.uint8(255)
    is_float = values.dtype.kind == "f"
    minimum, maximum = float(values.min()), float(values.max())
    if not -_MAX_MAGNITUDE < minimum <= maximum < _MAX_MAGNITUDE:
        valid_mask = np.abs(values) < np.float64(_MAX_MAGNITUDE)
        result = np.zeros(values.shape, np.uint8)
        if valid_mask.any():
            result[valid_mask] = convert_to_uint8(values[valid_mask])
        return result
    if not is_float and minimum >= 0 and maximum <= 255:
        return values.astype(np.uint8)
    bit_depth = next((bits for bits in BIT_DEPTHS if minimum >= 0 and maximum < 2**bits), None)
    full_scale = 2**bit_depth - 1 if bit_depth else None
    if is_float and minimum >= -_OVERSHOOT and maximum <= 1 + _OVERSHOOT:
        full_scale = 1
    if full_scale is None or 0 < maximum - minimum < MIN_CONTRAST * full_scale:
        return _scale_linearly(values, minimum, maximum)
    if bit_depth and not is_float:
        return (values >> (bit_depth - 8)).astype(np.uint8)
    return _scale_linearly(values, 0, full_scale)


def is_in_8_bit_range(values: np.ndarray) -> bool:
    """Return whether a caller's `values` are already in the documented range, 0..255."""
    if values.dtype == np.uint8 or not values.size:
        return True
    minimum, maximum = float(values.min()), float(values.max())
    if values.dtype.kind == "f":
        return minimum >= -255 * _OVERSHOOT and _MAX_NORMALIZED_VALUE < maximum <= 255 * (
            1 + _OVERSHOOT
        )
    return values.dtype != bool and minimum >= 0 and maximum <= 255


def rescale_batch(batch: np.ndarray) -> np.ndarray:
    """Return `batch` with each image in 0..255. Images that are in that range are unchanged."""
    indices = [index for index, image in enumerate(batch) if not is_in_8_bit_range(image)]
    if not indices:
        return batch
    rescaled = batch.astype(np.float32)
    for index in indices:
        rescaled[index] = convert_to_uint8(batch[index])
    return rescaled


def _scale_linearly(values: np.ndarray, minimum: float, maximum: float) -> np.ndarray:
    # float32 cannot resolve a narrow band of large int32 or float64 values.
    scaled = np.subtract(values, minimum, dtype=np.result_type(values.dtype, np.float32))
    scaled *= 255 / (maximum - minimum or 1)
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
