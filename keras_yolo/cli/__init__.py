"""The command line. It imports nothing heavy until the arguments are parsed."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

from keras_yolo import __version__
from keras_yolo.cli import check, evaluate, export, predict, train
from keras_yolo.cli.flags import FlagFormatter
from keras_yolo.errors import UserError, format_cause
from keras_yolo.logs import console_handler

_COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "export": export,
    "predict": predict,
    "check": check,
}


def main(arguments: Sequence[str] | None = None, command: str | None = None) -> int:
    """Run the command line, and return its exit status.

    Args:
        arguments: Defaults to `sys.argv[1:]`.
        command: The command that a script such as `train.py` runs. Defaults to the first argument.
    """
    options = vars(_build_parser(command).parse_args(arguments))
    command = options.pop("command", command)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack a class name's script.
        sys.stdout.reconfigure(errors="backslashreplace")
    formatter = FlagFormatter(map(_build_parser, [*_COMMANDS, command]))
    console_handler.setFormatter(formatter)
    try:
        return _COMMANDS[command].run(**options) or 0
    except BrokenPipeError:  # The reader has gone, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except UserError as error:
        message = formatter.replace_parameters(str(error))
    except ModuleNotFoundError as error:
        message = f"This needs the package {error.name}. Install keras_yolo with its dependencies."
    except OSError as error:
        message = (
            f"{error.filename or command}: {format_cause(error)}. Check the path and the disk."
        )
    finally:
        console_handler.setFormatter(None)
    print(f"error: {message}", file=sys.stderr)
    return 2


def _build_parser(command: str | None) -> argparse.ArgumentParser:
    if command:
        parser = argparse.ArgumentParser(description=_COMMANDS[command].__doc__)
        _COMMANDS[command].add_arguments(parser)
        return parser
    parser = argparse.ArgumentParser("keras-yolo", description="YOLO for Keras 3.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    return parser
