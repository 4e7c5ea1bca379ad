"""Darknet's `.weights` files."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import keras
import numpy as np

from keras_yolo import presets
from keras_yolo.errors import UserError
from keras_yolo.files import read_lines
from keras_yolo.models import transfer
from keras_yolo.models.backbones.base import get_backbone_layers
from keras_yolo.models.darknet import cfg
from keras_yolo.models.heads import grid
from keras_yolo.models.layers import NORM_EPSILON, ConvNorm, LocallyConnected
from keras_yolo.models.task_models import DetectionModel
from keras_yolo.records import clean_name

BACKBONE = "darknet"
type ArrayReader = Callable[..., np.ndarray]  # returns the file's next array of the given shape


@dataclass(frozen=True)
class DarknetModel:
    network: keras.Model
    class_count: int  # 0 for a classifier's .cfg
    loaded_layers: list[keras.Layer]  # the layers that the file had weights for
    is_complete: bool  # False for a file that ends after some convolutions


def load_weights(path: Path) -> DarknetModel:
    """Build the network of the `.cfg` beside `path`, and load the layers that `path` has."""
    network, class_count = cfg.build_network(_find_cfg(path))
    layers = [layer for layer in network.layers if layer.weights]
    major, minor = np.fromfile(path, "<u4", 2).tolist() if path.stat().st_size > 20 else (0, 0)
    is_oldest_format = major > 1000 or minor > 1000
    header_bytes = 20 if not is_oldest_format and major * 10 + minor >= 2 else 16
    layer_bytes = (4 * layer.count_params() for layer in layers)
    _, *end_offsets = accumulate(layer_bytes, initial=header_bytes)
    file_bytes = path.stat().st_size
    count = end_offsets.index(file_bytes) + 1 if file_bytes in end_offsets else 0
    if not class_count and file_bytes > end_offsets[-1]:
        count = len(layers)  # The rest is the classifier's dense layer.
    is_complete = bool(class_count) and count == len(layers)
    if not count or not (is_complete or all(map(_is_conv, layers[:count]))):
        raise UserError(
            f"{path}: has {file_bytes:,} bytes, but its .cfg needs {end_offsets[-1]:,}. "
            "The file is truncated or belongs to another .cfg; fetch both again."
        )
    with path.open("rb") as file:
        file.seek(header_bytes)

        def read_array(*shape: int) -> np.ndarray:
            return np.fromfile(file, "<f4", int(np.prod(shape))).reshape(shape)

        for layer in layers[:count]:
            weights = _read_layer(layer, read_array, is_oldest_format)
            if layer.name == grid.OUTPUT_DENSE:
                grid_size, depth = network.output_shape[2:]
                order = compute_cell_order(grid_size, depth, class_count).ravel()
                weights = [weight[..., order] for weight in weights]
            layer.set_weights(weights)
    return DarknetModel(network, class_count, layers[:count], is_complete)


def load_detector(path: Path) -> DetectionModel:
    """Return the detector in the `.weights` file at `path`."""
    loaded = load_weights(path)
    if not loaded.is_complete:
        raise UserError(
            f"{path}: holds only {len(loaded.loaded_layers)} convolutions, not a whole detector. "
            "Pass it as `weights` to `train`, or fetch it again if it is truncated."
        )
    return DetectionModel(loaded.network, read_class_names(path, loaded.class_count), BACKBONE)


def read_class_names(path: Path, count: int) -> list[str]:
    """Return the `count` names in the `.names` file beside `path`, or else default names."""
    names_path = path.with_suffix(".names")
    if not names_path.exists():
        numbered = [f"class_{index}" for index in range(count)]
        return list(presets.VOC_CLASSES) if count == len(presets.VOC_CLASSES) else numbered
    names = list(map(clean_name, read_lines(names_path)))
    if len(names) != count:
        raise UserError(f"{names_path}: has {len(names)} names for {count} classes. Correct it.")
    return names


def compute_cell_order(grid_size: int, depth: int, class_count: int) -> np.ndarray:
    """Return, as (S, S, depth), the index of each grid output in Darknet's flat output.

    S is `grid_size`, and `class_count` of a cell's `depth` values are class probabilities.
    """
    cells, boxes = grid_size * grid_size, (depth - class_count) // 5
    blocks = np.split(
        np.arange(cells * depth), [cells * class_count, cells * (class_count + boxes)]
    )
    classes, confidences, coordinates = (block.reshape(cells, -1) for block in blocks)
    per_box = np.dstack([coordinates.reshape(cells, boxes, 4), confidences]).reshape(cells, -1)
    return np.hstack([per_box, classes]).reshape(grid_size, grid_size, depth)


def matches_backbone(loaded: DarknetModel, network: keras.Model) -> bool:
    """Return whether `loaded` begins with convolutions like the backbone of `network`."""
    targets = get_backbone_layers(network)
    shapes = [layer.kernel.shape for layer in loaded.loaded_layers[: len(targets)]]
    return shapes == [layer.kernel.shape for layer in targets]


def copy_backbone(loaded: DarknetModel, network: keras.Model) -> None:
    """Copy the convolutions of `loaded` into `network`, with their batch norms folded in."""
    for source, target in zip(loaded.loaded_layers, get_backbone_layers(network), strict=False):
        target.set_weights(
            source.fold_norm() if isinstance(source, ConvNorm) else source.get_weights()
        )
    transfer.copy_scaling(loaded.network, network)


def _find_cfg(path: Path) -> Path:
    """`name.cfg` for `name.weights`, `name_final.weights` and the like, or the only one."""
    files = sorted(file for file in path.parent.iterdir() if file.suffix.lower() == ".cfg")
    named = [file for file in files if path.stem.startswith(file.stem)]
    if not named and len(files) != 1:
        raise UserError(f"{path}: put the network's description beside it, as {path.stem}.cfg.")
    return max(named or files, key=lambda file: len(file.stem))


def _is_conv(layer: keras.Layer) -> bool:
    return isinstance(layer, ConvNorm | keras.layers.Conv2D)


def _read_layer(
    layer: keras.Layer, read_array: ArrayReader, is_oldest_format: bool
) -> list[np.ndarray]:
    if isinstance(layer, LocallyConnected):
        (height, width, filters), kernel_size = layer.bias.shape, layer.kernel_size
        bias = read_array(filters, height, width).transpose(1, 2, 0)
        kernel = read_array(
            height * width,
            filters,
            layer.kernel.shape[1] // kernel_size**2,
            kernel_size,
            kernel_size,
        )
        return [kernel.transpose(0, 3, 4, 2, 1).reshape(layer.kernel.shape), bias]
    if not _is_conv(layer):
        inputs, outputs = layer.kernel.shape
        bias = read_array(outputs)
        return [
            read_array(inputs, outputs) if is_oldest_format else read_array(outputs, inputs).T,
            bias,
        ]
    kernel_size, _, inputs, filters = layer.kernel.shape
    bias, *norm = read_array(4 if isinstance(layer, ConvNorm) else 1, filters)
    kernel = read_array(filters, inputs, kernel_size, kernel_size).transpose(2, 3, 1, 0)
    if not norm:
        return [kernel, bias]
    gamma, mean, variance = norm
    # Darknet's CPU code adds its epsilon outside the root, and `ConvNorm` inside.
    return [kernel, gamma, bias, mean, (np.sqrt(variance) + 1e-6) ** 2 - NORM_EPSILON]
