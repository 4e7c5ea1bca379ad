"""Summarize a dataset and its problems, and write a full report and sample images."""

from argparse import ArgumentParser

from keras_yolo.cli import shared


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument
    add("data", metavar="D", help=shared.DATA)
    add("--size", metavar="N|WxH", help="the input size to measure objects at (default: 448)")
    add("--out", metavar="DIR", help="default: a new directory under runs/")


def run(data: str, size: str | None, out: str | None) -> None:
    """Run `workflows.check.check` on `data`, with its `size` and `out`."""
    from keras_yolo.workflows.check import check

    check(data, out, size)
