"""Size-limited reading and atomic writing of files."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from keras_yolo.errors import UserError, format_cause

type StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath, limit_mb: int) -> bytes:
    """Read `path`. Raises a `UserError` if it is unreadable or larger than `limit_mb` MB."""
    try:
        if os.path.getsize(path) > limit_mb * 2**20:
            raise UserError(f"{path}: larger than the limit of {limit_mb} MB. Split or replace it.")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise UserError(
            f"{path}: {format_cause(error)}. Check the path and its permissions."
        ) from error


def read_text(path: StrPath, limit_mb: int = 256) -> str:
    """Read `path` as UTF-8 with an optional byte-order mark, up to `limit_mb` MB."""
    try:
        return read_bytes(path, limit_mb).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: the text is not UTF-8. Save it with that encoding.") from error


def read_lines(path: StrPath) -> list[str]:
    """Return the lines of `path` that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a unique temporary path, and rename it to `path` if the block succeeds.

    Args:
        path: The file or directory to write. Of several concurrent writers, the last one wins.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _make_temporary_path(path)
    try:
        yield temporary_path
        if temporary_path.is_dir():
            _replace_directory(temporary_path, path)
        else:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    except OSError as error:
        if error.errno and str(error.filename or temporary_path) == str(temporary_path):
            error.filename = str(path)  # A failed write, as on a full disk, names no file.
        raise
    finally:
        _remove(temporary_path)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def iterate_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, and then `name-2.ext`, `name-3.ext` and so on."""
    yield path
    for index in count(2):
        yield path.with_stem(f"{path.stem}-{index}")


def find_unused_path(path: Path) -> Path:
    """Return the first of `path` and its numbered variants that does not exist."""
    return next(
        candidate for candidate in iterate_numbered_paths(path) if not os.path.lexists(candidate)
    )


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".tmp-{secrets.token_hex(6)}{path.suffix}")


def _replace_directory(source: Path, target: Path) -> None:
    """A rename cannot replace a directory, so `target` is moved away first."""
    while True:
        previous = _make_temporary_path(target)
        with suppress(FileNotFoundError):
            target.rename(previous)
        try:
            source.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                with suppress(FileNotFoundError):
                    previous.rename(target)
                raise
            _remove(previous)  # Another writer came between the two renames.
        else:
            _remove(previous)
            return


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
