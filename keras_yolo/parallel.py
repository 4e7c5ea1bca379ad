"""The size of thread pools. Decoders and interpreters release the GIL, so threads suffice."""

import os


def count_usable_cores(max_count: int) -> int:
    """Return the number of cores that this process may use, up to `max_count`."""
    return min(os.process_cpu_count() or 1, max_count)
