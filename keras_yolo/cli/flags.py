"""Showing the parameters that the library's messages name as command-line flags."""

import ast
import logging
import re
from argparse import ArgumentParser
from collections.abc import Iterable

from keras_yolo.cli.shell import format_command

# "`name`" or "`name=literal`"; see `errors.format_argument`.
_PARAMETER = re.compile(r"""`(\w+)(?:=((?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^`'"])+))?`""")


class FlagFormatter(logging.Formatter):
    """Rewrite "`batch_size=8`" as "--batch-size 8" and "`flip=False`" as "--no-flip".

    Args:
        parsers: Their options define the flags. For a parameter of several, the last one wins.
    """

    def __init__(self, parsers: Iterable[ArgumentParser]) -> None:
        super().__init__()
        actions = (action for parser in parsers for action in parser._actions)
        self._actions = {action.dest: action for action in actions if action.option_strings}

    def format(self, record: logging.LogRecord) -> str:
        return self.replace_parameters(super().format(record))

    def replace_parameters(self, message: str) -> str:
        """Return `message` with flags for parameters. Other text in backticks is unchanged."""
        return _PARAMETER.sub(self._format_flag, message)

    def _format_flag(self, match: re.Match[str]) -> str:
        if (action := self._actions.get(match[1])) is None:
            return match[0]
        flag = action.option_strings[-1]
        if match[2] is None:
            return flag
        try:
            value = ast.literal_eval(match[2])
        except ValueError, SyntaxError:  # A placeholder, or the float `nan`.
            value = match[2]
        if value is None or (action.nargs == 0 and value != action.const):
            return f"no {flag}"
        if action.nargs == 0:
            return flag
        return format_command(flag, *(value if isinstance(value, list) else [value]))
