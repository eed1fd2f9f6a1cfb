"""Ctrl-C reaches the caller of a build, and ends the compiler."""

import gc
import os
import select
import signal
import sys
import threading

import pytest

from tensorexpr.ir.expr import Var
from tests.support import runtime_kernels as kernels
from tests.support.runtime_kernels import compiled


@pytest.mark.parametrize(
    "source", ['#include "{}"', r'__asm__(".include \"{}\"");'], ids=["cc1", "as"]
)
def test_an_interrupt_of_python_alone_ends_every_pass_of_the_compiler(source, tmp_path):
    os.mkfifo(fifo := tmp_path / "never written")
    ends = []

    def interrupt_once_it_is_open():
        ends.append(os.open(fifo, os.O_WRONLY))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_it_is_open, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled(kernels.calling("getpid", source.format(fifo)))
        poll = select.poll()
        poll.register(ends[0], 0)  # wakes only when the pipe has no reader
        assert poll.poll(20_000)
    finally:
        signal.signal(signal.SIGINT, previous)
        os.close(ends[0])


def test_no_python_runs_when_nodes_and_kernels_are_freed():
    """An interrupt that was raised in it would be printed and dropped."""
    gc.collect()
    held, called = [Var("i") * 3 + 1, compiled(kernels.echo("int32"))], []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        held.clear()
    finally:
        sys.setprofile(None)
    assert not called
