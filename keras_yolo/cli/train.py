"""Train a detector, or a classifier as its first stage."""

from argparse import ArgumentParser
from typing import Any

from keras_yolo import presets
from keras_yolo.cli import shared
from keras_yolo.cli.shell import format_command


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument
    add("--stage", choices=presets.STAGE_SIZES, help="default: detect")
    add("--data", nargs="+", action="extend", metavar="D", help=f"{shared.DATA} (default: a demo)")
    add("--train-split", metavar="NAME", help="default: train; join several as train+val")
    add("--val-split", metavar="NAME", help="default: val, or else a held-out part of the images")
    add("--model", choices=presets.MODELS, help=f"default: {presets.DEFAULT_MODEL}")
    add("--backbone", choices=presets.BACKBONES, help="replaces the model's own")
    add(
        "--weights",
        metavar="W",
        help="initial weights: a run directory, a .keras or Darknet .weights file, a directory "
        "with timm's model.safetensors, `coco`, `voc`, `imagenet` or `none` "
        "(default: the best at hand)",
    )
    add(
        "--epochs",
        type=int,
        metavar="N",
        help="default: by the recipe and the number of images; with --resume, a new total",
    )
    add("--time-limit", type=float, metavar="MINUTES", help="fit the whole schedule into this time")
    add(
        "--early-stopping",
        type=int,
        metavar="EPOCHS",
        help="stop after this many epochs without a better validation score",
    )
    add("--recipe", choices=presets.RECIPES, help="default: fine-tune; pretrain tunes every layer")
    add("--mosaic", type=float, metavar="P", help="the probability of a mosaic of four images")
    add(
        "--color-jitter",
        type=float,
        metavar="F",
        help="scale saturation and value by up to 1 + F; 0 disables it (default: 0.5)",
    )
    add("--batch-size", type=int, metavar="N", help="default: 16 to fine-tune, otherwise 64")
    add("--lr", type=float, metavar="RATE", help="the highest learning rate of the schedule")
    add("--size", metavar="N|WxH", help="default: 448, reshaped for wide images; 224 to classify")
    add(
        "--tile",
        metavar="N|none",
        help="train on tiles of N pixels (default: only if the objects are too small at --size)",
    )
    add(
        "--full-size",
        action="store_true",
        default=None,
        help="train at --size from the first epoch: slower, for the last points of accuracy",
    )
    add("--no-flip", dest="flip", action="store_false", default=None, help="never flip images")
    add("--out", metavar="RUN_DIR", help="default: a new directory under runs/")
    add("--resume", action="store_true", help="continue the run in --out, or the newest")
    add("--seed", type=int, metavar="N", help="default: 0")


def run(**options: Any) -> None:
    from keras_yolo import startup
    from keras_yolo.workflows.train import train

    startup.enable_onednn()
    result = train(**options)
    directory = format_command(result.folder)
    if "val_top1" in result.best:
        print(f"Next: keras-yolo train --stage detect --weights {directory} --data YOUR_DATA")
    elif result.best:  # Other workers than the chief have no scores.
        print(f"Next: keras-yolo export --weights {directory} --tflite")
