"""Formatting the commands that are printed for the user to run."""

import re
import shlex
import sys


def format_command(*arguments: object) -> str:
    """Join `arguments` into a command line, quoted for a POSIX shell or for cmd.exe."""
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quote(str(argument)) for argument in arguments)


def _quote_for_windows(argument: str) -> str:
    # `subprocess.list2cmdline` quotes whitespace only, and leaves `&`, `^` and `(` to the shell.
    if re.fullmatch(r"[\w./\\:+-]+", argument):
        return argument
    # A backslash before the closing quote would escape it.
    return '"' + re.sub(r"(\\+)$", r"\1\1", argument) + '"'
