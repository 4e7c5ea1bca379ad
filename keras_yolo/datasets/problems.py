"""The record of everything that was repaired, skipped or left unused in a dataset."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from keras_yolo import scan
from keras_yolo.errors import UserError
from keras_yolo.logs import logger

SKIPPED = "skipped"
AMBIGUOUS = "ambiguous label"
MISSING_IMAGE = "missing image"
IN_NO_SPLIT = "in no split"
# These kinds remove labelled images, so a summary prints them first and with more examples.
_DATA_LOSS_KINDS = (SKIPPED, AMBIGUOUS, MISSING_IMAGE, IN_NO_SPLIT)
_DATA_LOSS_WEIGHT = 4
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Problems:
    """Messages grouped by kind, and the files that they account for."""

    def __init__(self) -> None:
        self.paths: set[str] = set()  # the files that are reported
        self._messages: dict[str, dict[str, dict[str, None]]] = defaultdict(dict)
        # {kind: {(directory, cause): paths}}. A summary has one line for each directory.
        self._files: dict[str, dict[tuple[str, str], dict[str, None]]] = defaultdict(dict)

    def add(self, kind: str, message: str, *paths: str | None) -> None:
        """Record `message` under `kind`, as the reason that `paths` are not used."""
        reported = dict.fromkeys(filter(None, paths))
        self._messages[kind].setdefault(message, {}).update(reported)
        self.paths.update(reported)

    def skip(self, error: UserError, *paths: str | None) -> None:
        """Record that `paths` are skipped because of `error`."""
        self.add(SKIPPED, str(error), *paths)

    def add_files(self, kind: str, paths: Iterable[str], cause: str) -> None:
        """Record one `cause` under `kind` for any number of `paths`."""
        for path in paths:
            self._files[kind].setdefault((os.path.dirname(path), cause), {})[path] = None
            self.paths.add(path)

    def discard(self, kind: str) -> None:
        """Remove the messages of a `kind` that accounts for no file."""
        self._messages.pop(kind, None)

    def get_counts(self) -> dict[str, int]:
        """Return the number of messages and files of each kind, data loss first."""
        kinds = dict.fromkeys([*_DATA_LOSS_KINDS, *self._messages, *self._files])
        counts = {
            kind: len(self._messages.get(kind, ()))
            + sum(map(len, self._files.get(kind, {}).values()))
            for kind in kinds
        }
        return {kind: count for kind, count in counts.items() if count}

    def show(self) -> None:
        if summary := self.summary(max_lines=24):
            logger.info(summary)

    def summary(self, max_lines: int | None = None, hint: str = "see `keras-yolo check`") -> str:
        """Format the problems as text.

        Args:
            max_lines: The target length. Each kind keeps its count and one example regardless.
                The default lists every file.
            hint: Where to find the rest, for a kind that is truncated.
        """
        counts = self.get_counts()
        examples = {kind: self._format_lines(kind, max_lines is None) for kind in counts}
        quotas = _allocate_lines({kind: len(rows) for kind, rows in examples.items()}, max_lines)
        lines = []
        for kind, count in counts.items():
            is_truncated = quotas[kind] < len(examples[kind])
            lines.append(f"{kind}: {count}" + (f" ({hint} for all)" if is_truncated else ""))
            lines += [f"  {line}" for line in examples[kind][: quotas[kind]]]
        # File names can hold terminal escape sequences.
        return "\n".join(_CONTROL_CHARACTER.sub(lambda m: ascii(m[0])[1:-1], x) for x in lines)

    def _format_lines(self, kind: str, list_every_file: bool) -> list[str]:
        lines = []
        for message, paths in self._messages.get(kind, {}).items():
            lines.append(message)
            if list_every_file:
                lines += [f"  also not used: {path}" for path in paths if path not in message]
        for (directory, cause), paths in self._files.get(kind, {}).items():
            if list_every_file or len(paths) == 1:
                lines += [f"{path}: {cause}" for path in paths]
            else:
                lines.append(f"{directory}{os.sep} ({_describe_files(list(paths))}): {cause}")
        return lines


def _describe_files(paths: list[str]) -> str:
    image_count = len(scan.filter_images(paths))
    counts = {"image": image_count, "label file": len(paths) - image_count}
    totals = " and ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n)
    return f"{totals}, such as {os.path.basename(paths[0])}"


def _allocate_lines(line_counts: dict[str, int], max_lines: int | None) -> dict[str, int]:
    if max_lines is None:
        return line_counts
    quotas = dict.fromkeys(line_counts, 1)
    remaining = max_lines - 2 * len(quotas)
    for _ in range(2):
        for kind, line_count in line_counts.items():
            weight = _DATA_LOSS_WEIGHT if kind in _DATA_LOSS_KINDS else 1
            extra = max(0, min(weight, line_count - quotas[kind], remaining))
            quotas[kind] += extra
            remaining -= extra
    return quotas
