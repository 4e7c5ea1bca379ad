"""Terminal output: progress bars, tables, and suppression of native libraries' logs."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_stderr_lock = threading.Lock()
_suppression_count = 0  # of `suppress_stderr` blocks that are active, in all threads
_original_stderr = -1  # a duplicate of descriptor 2, while `_suppression_count` is positive


def track_progress[Item](
    items: Iterable[Item], label: str, total: int | None = None
) -> Iterable[Item]:
    """Iterate over `items`, with a progress bar on a terminal's stderr after one second.

    Args:
        items: The iterable to wrap.
        label: The text before the bar.
        total: The item count, if `items` has no length.
    """
    from tqdm import tqdm  # It is slow to import, and predicting one image needs no bar.

    return tqdm(items, label, total, leave=False, delay=1, disable=None)


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Format `rows` as text, with the first column aligned left and the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in cells
    )


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard standard error. TensorFlow and LiteRT write there before any log level applies.

    The descriptor belongs to the process, so the first thread to enter redirects it and the last
    one to leave restores it.
    """
    global _suppression_count, _original_stderr
    with _stderr_lock:
        if not _suppression_count:
            sys.stderr.flush()
            _original_stderr = os.dup(2)
            with open(os.devnull, "w") as null_device:
                os.dup2(null_device.fileno(), 2)
        _suppression_count += 1
    try:
        yield
    finally:
        with _stderr_lock:
            _suppression_count -= 1
            if not _suppression_count:
                sys.stderr.flush()
                os.dup2(_original_stderr, 2)
                os.close(_original_stderr)
