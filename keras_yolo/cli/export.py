"""Write a detector as model.tflite, saved_model/ or model.onnx, and check them."""

from argparse import ArgumentParser
from typing import Any

from keras_yolo import presets
from keras_yolo.cli import shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument
    add("--weights", metavar="W", help=shared.TRAINABLE_WEIGHTS)
    add("--tflite", action="store_true", help="write model.tflite (default: this and saved_model/)")
    add("--saved-model", action="store_true", help="write saved_model/")
    add("--onnx", action="store_true", help="write model.onnx (default: float32)")
    add(
        "--quantize",
        choices=presets.QUANTIZATIONS,
        help="of model.tflite (default: the first to pass verification); with --onnx alone, int8",
    )
    add("--data", metavar="D", help="images to calibrate and check on (default: the run's)")
    add("--size", metavar="N|WxH", help=shared.SIZE)
    add(
        "--score",
        type=float,
        metavar="S",
        help=f"score threshold (default: {presets.DISPLAY_SCORE})",
    )
    add(
        "--overlap",
        type=float,
        metavar="IOU",
        help=f"NMS IoU threshold (default: {presets.NMS_OVERLAP})",
    )
    add("--max-detections", type=int, metavar="N", help="default: the model's, usually 100")
    add("--no-nms", dest="nms", action="store_false", help="leave NMS out of the .tflite or .onnx")
    add("--out", metavar="DIR", help="default: the run directory, or else the current one")


def run(**options: Any) -> None:
    from keras_yolo import startup
    from keras_yolo.workflows.export import export

    startup.disable_memory_pool()
    export(**options)
