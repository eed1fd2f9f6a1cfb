"""Ctrl-C reaches the caller of a build, and ends the compiler."""

import gc
import sys

import pytest

from tensorexpr.ir.expr import Var
from tests.support import runtime_kernels as kernels
from tests.support.interrupts import interrupted_while_reading
from tests.support.runtime_kernels import compiled


@pytest.mark.parametrize(
    "source", ['#include "{}"', r'__asm__(".include \"{}\"");'], ids=["cc1", "as"]
)
def test_an_interrupt_of_python_alone_ends_every_pass_of_the_compiler(source, tmp_path):
    with interrupted_while_reading(fifo := tmp_path / "never written"):
        compiled(kernels.calling("getpid", source.format(fifo)))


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
