"""Sizes past which a program is refused at once, and room on Python's stack for those below."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_RANK = 32
MAX_STAGES = 4096
MAX_LOOP_DEPTH = 128
MAX_UNROLLED_STATEMENTS = 20_000
MAX_EXPRESSION_NODES = 200_000
LONGEST_SERIAL_SUM = 4096
"""A float sum of more terms is added up in blocks, or wider."""
MAX_BUFFER_BYTES = 1 << 47  # a process's whole address space
MAX_CONSTANT_BYTES = 1 << 32
MAX_INDEX = (1 << 63) - 2 * MAX_BUFFER_BYTES  # with room to add a size

_FRAMES = 24 * MAX_LOOP_DEPTH
_lock = threading.Lock()


@contextmanager
def room_for_deep_nests() -> Iterator[None]:
    """Passes over statements recurse once or more for each loop."""
    _add_frames(_FRAMES)
    try:
        yield
    finally:
        _add_frames(-_FRAMES)


def _add_frames(count: int) -> None:
    with _lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + count)
