"""Detect objects in images, directories, videos and streams."""

import json
import sys
from argparse import ArgumentParser
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from keras_yolo import presets
from keras_yolo.cli import shared
from keras_yolo.errors import UserError
from keras_yolo.logs import logger


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="IMAGE|DIRECTORY|VIDEO|URL",
        help="or a webcam index, such as 0",
    )
    add("--weights", metavar="W", help=shared.WEIGHTS)
    add("--score", type=float, metavar="S", help="score threshold (default: the model's)")
    add("--classes", nargs="+", metavar="NAME", help="report only these classes")
    add("--overlap", type=float, metavar="IOU", help="IoU threshold of NMS (default: the model's)")
    add("--size", metavar="N|WxH", help=shared.SIZE)
    add("--tile", metavar="N|none", help=shared.TILE)
    add(
        "--save-labels",
        choices=presets.LABEL_FORMATS,
        help="write a new dataset with the detections as labels (default --out: prelabels/)",
    )
    add("--out", type=Path, metavar="DIR", help="default: predictions/; with --json, no files")
    add("--json", dest="as_json", action="store_true", help="print a line of JSON for each image")


def run(out: Path | None, as_json: bool, save_labels: str | None, **options: Any) -> int:
    from keras_yolo.workflows.predict import predict

    if save_labels:
        out = out or Path("prelabels")
    out = out or (None if as_json else Path("predictions"))
    stdout, status = sys.stdout, 0
    with redirect_stdout(sys.stderr if as_json else stdout):
        for record in predict(out=out, save_labels=save_labels, **options):
            if isinstance(record, UserError):
                logger.error(f"error: {record}")  # Its formatter shows parameters as flags.
                status = 2
            elif as_json:
                print(json.dumps(record), file=stdout, flush=True)
            elif "frame" not in record:
                counts = Counter(detection["class"] for detection in record["detections"])
                summary = ", ".join(f"{count} {name}" for name, count in counts.items())
                print(f"{record['image']}: {summary or 'nothing found'}")
        if save_labels:
            print(f"The model-labelled dataset is in {out}. Review its labels before training.")
        elif out:
            print(f"The annotated files are in {out}.")
    return status
