"""The package's logger. It shows progress by default, because a notebook configures no logging."""

import logging
import sys


class _ConsoleHandler(logging.Handler):
    """Write warnings to `sys.stderr` and the rest to `sys.stdout`, as they are at that time."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        print(self.format(record), file=stream, flush=True)


console_handler = _ConsoleHandler()
logger = logging.getLogger("keras_yolo")
if not logger.handlers:  # Otherwise the application has configured it.
    logger.addHandler(console_handler)
    logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def format_message(message: str) -> str:
    """Return `message` as the console shows it. On the command line, parameters become flags."""
    return console_handler.format(logging.makeLogRecord({"msg": message}))
