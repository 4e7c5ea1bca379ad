"""The exception for invalid input, and helpers that format its messages."""

import os


class UserError(Exception):
    """A mistake in the user's files or arguments. The message names the cause and the fix."""


def format_cause(error: BaseException) -> str:
    """Return the message of a library's `error` on one line, to quote inside a `UserError`."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:240].rstrip(".")


def format_argument(name: str, value: object) -> str:
    """Return "`name=value`" for a message.

    Messages name parameters in backticks, as "`name`" or in this form. The command line shows
    both as flags.

    Args:
        name: The keyword of a public function.
        value: A string, a path, a number, a bool, None, or a list of strings or numbers.
    """
    return f"`{name}={os.fspath(value) if isinstance(value, os.PathLike) else value!r}`"
