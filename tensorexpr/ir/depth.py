"""Room on Python's stack for passes over statements, which recurse once or more for each loop."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .limits import MAX_LOOP_DEPTH

_FRAMES = 24 * MAX_LOOP_DEPTH
_lock = threading.Lock()


@contextmanager
def room_for_deep_nests() -> Iterator[None]:
    _add_frames(_FRAMES)
    try:
        yield
    finally:
        _add_frames(-_FRAMES)


def _add_frames(count: int) -> None:
    with _lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + count)
