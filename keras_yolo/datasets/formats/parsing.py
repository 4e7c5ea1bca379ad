"""Parsing the XML, JSON and numbers of label files, with errors that name the file."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

from keras_yolo.errors import UserError, format_cause
from keras_yolo.files import read_bytes
from keras_yolo.records import clean_name

MAX_JSON_MB = 2048
# `1,234` is ambiguous; `0,234` and `12,5` are not.
_DECIMAL_COMMA = re.compile(r"\s*[-+]?(?![1-9]\d{0,2},\d{3}\s*$)\d+,\d+([eE][-+]?\d+)?\s*")


def parse_xml(path: str, limit_mb: int) -> ElementTree.Element:
    """Return the root element of `path`. Refuses entities, and files over `limit_mb` MB."""
    data = read_bytes(path, limit_mb)
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise UserError(f"{path}: XML entities are refused, as they can fill memory. Remove them.")
    try:
        return ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path}: broken XML ({format_cause(error)}). Save it again as UTF-8."
        ) from error


def parse_json(path: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse the JSON file at `path`, with `object_hook` as in `json.loads`."""
    try:
        return json.loads(read_bytes(path, MAX_JSON_MB), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: broken JSON ({format_cause(error)}). Export it again.") from error


def parse_number(value: Any) -> float:
    """Convert `value`: a number, or text with a decimal point or an unambiguous decimal comma."""
    try:
        return float(value)
    except ValueError:
        if _DECIMAL_COMMA.fullmatch(value):
            return float(value.replace(",", "."))
        raise


def parse_class_name(value: object) -> str:
    """Return `value` as a normalized class name. Raises `ValueError` if it is empty or nested."""
    if value is None or isinstance(value, list | dict) or not (name := clean_name(value)):
        raise ValueError("an object has no class name")
    return name


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return the declared `width` and `height`, or None if either is absent or invalid."""
    try:
        return int(parse_number(width)), int(parse_number(height))
    except TypeError, ValueError, OverflowError:
        return None


@contextmanager
def translate_errors(origin: str, format_name: str) -> Iterator[None]:
    """Convert a malformed record's errors into a `UserError` naming `origin` and `format_name`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else format_cause(error)
        raise UserError(
            f"{origin}: not valid {format_name} ({cause}). Correct it or export it again."
        ) from error
