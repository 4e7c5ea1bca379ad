"""Fitting a detector's tile size and input shape to its training images."""

from keras_yolo import presets
from keras_yolo.datasets import input_selection
from keras_yolo.errors import format_argument
from keras_yolo.inference.tiling import parse_tile
from keras_yolo.logs import logger
from keras_yolo.models import DetectionModel, transfer
from keras_yolo.records import Split
from keras_yolo.runs import Options


def configure_input(model: DetectionModel, options: Options, train: Split) -> DetectionModel:
    """Return `model` with the tile size and input shape of `options`, or else of `train`."""
    model.tile = parse_tile(options.tile)
    if model.head.uses_paper_recipe:
        return model
    if options.tile is None:
        model.tile = input_selection.choose_tile_size(train, model.size)
        if model.tile:
            logger.info(
                f"Many objects are under {input_selection.MIN_UNTILED_OBJECT_PIXELS} pixels at "
                f"{model.size}, so training and prediction use tiles of {model.tile} pixels. "
                f"To use whole images only, pass {format_argument('tile', 'none')}."
            )
    # A custom backbone may fit one size only.
    if model.tile or options.size or model.backbone not in presets.BACKBONES:
        return model
    size = input_selection.choose_input_shape(train, model.size)
    if size != model.size:
        logger.info(
            f"The images share one aspect ratio, so the input is {size}. To keep "
            f"{model.size}, pass {format_argument('size', model.size.to_option())}."
        )
    return model.with_options(transfer.resize_network(model.network, size))
