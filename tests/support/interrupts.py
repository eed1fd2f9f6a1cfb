"""Ctrl-C at a known moment of a build."""

import os
import select
import signal
import threading
from contextlib import contextmanager

import pytest


@contextmanager
def interrupted_while_reading(fifo):
    """Interrupts Python alone once a child opens `fifo`. The block must raise, and end it."""
    os.mkfifo(fifo)
    ends = []

    def interrupt_once_it_is_open():
        ends.append(os.open(fifo, os.O_WRONLY))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_it_is_open, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
        poll = select.poll()
        poll.register(ends[0], 0)  # wakes only when the pipe has no reader
        assert poll.poll(20_000)
    finally:
        signal.signal(signal.SIGINT, previous)
        os.close(ends[0])
