"""Keeps Ctrl-C from being lost where Python cannot pass an exception on."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType


@contextmanager
def kept_interrupts(quiet_in: CodeType | None = None) -> Iterator[list[BaseException]]:
    """Lists what the handler of SIGINT raises in the block, and raises the first at its end.

    Python prints and drops an exception that leaves a finalizer, or a function that C has called.
    While the function with the code `quiet_in` runs, an interrupt is only listed.
    """
    raised: list[BaseException] = []
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield raised
        return

    def keep(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as interrupt:
            raised.append(interrupt)
            if frame is None or frame.f_code is not quiet_in:
                raise

    try:
        signal.signal(signal.SIGINT, keep)
        yield raised
    finally:
        if signal.getsignal(signal.SIGINT) is keep:
            signal.signal(signal.SIGINT, handler)
    if raised:
        raise raised[0]
