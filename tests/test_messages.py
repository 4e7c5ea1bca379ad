"""The library names parameters and logs; the command line names flags."""

import ast
import logging
import re
from pathlib import Path

import pytest
from builders import ROOT

from keras_yolo.cli import _build_parser
from keras_yolo.cli.flags import FlagFormatter
from keras_yolo.errors import format_argument
from keras_yolo.logs import logger

PACKAGE = ROOT / "keras_yolo"


def find_violations(source):
    """Return the line of each call that prints to the console, and of each string with a flag."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name("print"), keywords=keywords):
                files = [ast.unparse(item.value) for item in keywords if item.arg == "file"]
                if not files or files[0].startswith("sys."):
                    lines.append(node.lineno)
            case ast.Constant(str(text)) if re.search(r"(?<![\w-])--[a-z]", text):
                lines.append(node.lineno)
    return sorted(lines)


def test_only_the_command_line_prints_and_names_flags():
    assert find_violations("print()\nprint(file=log)\nf'Pass --out {x}.'") == [1, 3]
    names = {path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py")}
    violations = [
        f"{name}:{line}"
        for name in sorted(names - {"logs.py"})  # It writes the logger's output.
        if not name.startswith("cli/")
        for line in find_violations((PACKAGE / name).read_bytes())
    ]
    assert "runs.py" in names and violations == []


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Lower `batch_size` or `size`.", "Lower --batch-size or --size."),
        (format_argument("lr", 1e-5), "--lr 1e-05"),
        (format_argument("lr", float("nan")), "--lr nan"),
        (format_argument("flip", False), "--no-flip"),
        (format_argument("full_size", False), "no --full-size"),
        (format_argument("mosaic", None), "no --mosaic"),
        (format_argument("data", ["a", "b c"]), "--data a 'b c'"),
        (format_argument("out", Path("my `size` run")), "--out 'my `size` run'"),
        ("no `train` split", "no `train` split"),
    ],
)
def test_parameters_are_shown_as_flags(message, expected):
    assert FlagFormatter([_build_parser("train")]).replace_parameters(message) == expected


def test_progress_is_shown_without_configuration_and_follows_the_log_level(capsys):
    logger.info("progress")
    logging.getLogger("keras_yolo").setLevel(logging.WARNING)
    try:
        logger.info("hidden"), logger.warning("problem")
    finally:
        logger.setLevel(logging.INFO)
    assert tuple(capsys.readouterr()) == ("progress\n", "problem\n")
