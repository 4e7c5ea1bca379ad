"""The content of a YOLO `data.yaml`: class names, keypoints and the paths of the splits."""

import math
import re
from dataclasses import dataclass
from typing import Any

import yaml

from keras_yolo.datasets import tree
from keras_yolo.datasets.annotations import MAX_CLASSES
from keras_yolo.errors import UserError
from keras_yolo.files import read_text
from keras_yolo.records import clean_name

MAX_YAML_MB = 1
MAX_ALIASES = 8
_CLASSES_KEY = re.compile(rb"""(?im)(^|[\r{,\xbf\xfe])[ \t]*+["']?(names|nc)["']? *:""")
_MODEL_KEY = re.compile(rb"(?m)^backbone *:")  # A model configuration has `nc` too.
_NULL_VALUES = ("", "null", "~")
# What YAML makes of `\t`, `\N`, `\_`, `\L` and so on in a double-quoted Windows path.
_ESCAPED_CHARACTER = re.compile("[\x00-\x1f\x85\xa0\u2028\u2029]")
_QUOTING_ADVICE = (
    "a backslash in double quotes starts an escape sequence. "
    "Write the path in single quotes, or with forward slashes."
)


@dataclass(frozen=True)
class Config:
    class_names: list[str]
    root: str  # `path`, with forward slashes
    splits: dict[str, list[str]]  # the directories or lists of each split, as written
    keypoint_value_count: int


def describes_dataset(content: bytes) -> bool:
    """Return whether the YAML `content` declares classes and is not a model definition."""
    return bool(_CLASSES_KEY.search(content)) and not _MODEL_KEY.search(content)


def read_config(path: str) -> Config:
    """Parse and validate the `data.yaml` at `path`."""
    mapping = _load_mapping(path)
    class_names = _parse_class_names(mapping, path)
    root = mapping["path"] if isinstance(mapping.get("path"), str) else ""
    splits: dict[str, list[str]] = {}
    for key, value in mapping.items():
        if tree.is_split_name(key) or (key == tree.EVAL_SPLIT and isinstance(value, str)):
            values = value if isinstance(value, list) else [value]
            if not all(isinstance(item, str) for item in values):
                raise UserError(f"{path}: `{key}` must be a path or a list of paths. Correct it.")
            splits[tree.normalize_split_name(key)] = values
    if _ESCAPED_CHARACTER.search("".join([root, *map("".join, splits.values())])):
        raise UserError(f"{path}: {_QUOTING_ADVICE}")
    shape = mapping.get("kpt_shape", ["0"])
    if not isinstance(shape, list) or not all(map(_is_integer, shape)):
        raise UserError(f"{path}: `kpt_shape` must be two integers, as in `kpt_shape: [17, 3]`.")
    return Config(class_names, root.replace("\\", "/"), splits, math.prod(map(int, shape)))


def _load_mapping(path: str) -> dict[str, Any]:
    text = read_text(path, MAX_YAML_MB).expandtabs(2)
    try:
        if sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)) > MAX_ALIASES:
            raise UserError(
                f"{path}: over the limit of {MAX_ALIASES} YAML aliases. Spell them out."
            )
        # This loader builds only strings, so the classes `no` and `007` keep their names.
        mapping = yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        # The exception's own text quotes the file.
        location = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else path
        if "escape" in str(error.problem) or re.search(r'\\"\s*$', text, re.MULTILINE):
            raise UserError(f"{location}: {_QUOTING_ADVICE}") from error
        raise UserError(f"{location}: broken YAML ({error.problem}). Correct it.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path}: broken YAML ({type(error).__name__}). Correct it.") from error
    if not isinstance(mapping, dict):
        raise UserError(f"{path}: expected the keys `train`, `val` and `names`. Add them.")
    return {key.lower(): value for key, value in mapping.items() if value not in _NULL_VALUES}


def _parse_class_names(mapping: dict[str, Any], path: str) -> list[str]:
    names, count = mapping.get("names"), mapping.get("nc")
    if count is not None and not (_is_integer(count) and int(count) <= MAX_CLASSES):
        raise UserError(f"{path}: `nc` must be a whole number, at most {MAX_CLASSES}. Correct it.")
    if names is None and count:
        names = [f"class_{index}" for index in range(int(count))]
    if isinstance(names, dict):
        by_index = {int(key): name for key, name in names.items() if _is_integer(key)}
        if missing := sorted(set(range(len(names))) - set(by_index)):
            raise UserError(f"{path}: `names` has no class {missing[0]}. Number them from 0.")
        names = [by_index[index] for index in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(n, str) and n for n in names):
        raise UserError(f"{path}: `names` must list the classes, as in `names: [cat, dog]`.")
    if count and int(count) != len(names):
        raise UserError(f"{path}: `nc` is {count} but `names` has {len(names)}. Make them agree.")
    return list(map(clean_name, names))


def _is_integer(value: object) -> bool:
    return isinstance(value, str) and value.isdecimal() and len(value) < 10
