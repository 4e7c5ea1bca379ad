"""Score a model, or any detector's results, on labelled images."""

import json
import sys
from argparse import ArgumentParser
from contextlib import redirect_stdout
from typing import Any

from keras_yolo import presets
from keras_yolo.cli import shared


def add_arguments(parser: ArgumentParser) -> None:
    add, results = parser.add_argument, "a report, a directory of VOC comp4 files, or a COCO .json"
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--weights", metavar="W", help=shared.WEIGHTS)
    source.add_argument("--results", metavar="DIR_OR_JSON", help=results)
    data = f"{shared.DATA} (default: the run's)"
    add("--data", nargs="+", action="extend", metavar="D", help=data)
    add("--split", metavar="NAME", help="default: the model's validation images, or val")
    add(
        "--metric",
        choices=presets.METRICS,
        default=presets.DEFAULT_METRIC,
        help="default: %(default)s",
    )
    add("--size", metavar="N|WxH", help=shared.SIZE)
    add("--tile", metavar="N|none", help=shared.TILE)
    add("--errors", action="store_true", help="classify the top detections by the paper's errors")
    add(
        "--similar",
        nargs="+",
        action="append",
        metavar="CLASS",
        help="classes that count as similar; repeat it for each group (default: VOC's groups)",
    )
    add("--boost-with", metavar="DIR_OR_JSON", help="results whose agreement raises scores")
    add("--out", metavar="DIR", help="write plots, the worst mistakes and results files here")
    add("--json", dest="as_json", action="store_true", help="print one JSON object")


def run(as_json: bool, **options: Any) -> None:
    from keras_yolo.workflows.evaluate import evaluate

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        evaluation = evaluate(**options)
    print(json.dumps(evaluation.as_dict()) if as_json else evaluation)
