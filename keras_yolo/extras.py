"""Checking for the libraries of an optional feature."""

from importlib.util import find_spec

from keras_yolo.errors import UserError


def require_extra(extra: str, *module_names: str) -> None:
    """Raise a `UserError` that names the package's `extra` unless all `module_names` exist."""
    for name in module_names:
        if find_spec(name) is None:
            raise UserError(
                f'{name} is not installed. Run pip install ".[{extra}]" in the keras_yolo checkout.'
            )
