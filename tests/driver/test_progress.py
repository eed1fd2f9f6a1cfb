"""A long build says what it is doing, but only where somebody watches."""

import gc
import io
import sys
import threading

import pytest

import tensorexpr as tx
from tensorexpr import driver, progress
from tests.support.te_checks import two_stages


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.shown = lambda: is_terminal, threading.Event()

    def write(self, text):
        if "inferring bounds" in text:
            self.shown.set()
        return super().write(text)


class Cell(Stream):
    __module__ = "ipykernel.iostream"


def build_on(stream, monkeypatch, delay, wait):
    def slow(*arguments):
        stream.shown.wait(wait)
        return lower(*arguments)

    lower = driver._program
    monkeypatch.setattr(driver, "_program", slow)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setattr(sys, "stderr", stream)
    A, _, C, s = two_stages(4)
    tx.build(s, [A, C], name="slow")
    return stream.getvalue()


@pytest.mark.parametrize("stream", [lambda: Stream(True), lambda: Cell(False)])
def test_a_long_build_shows_its_step_and_then_clears_the_line(stream, monkeypatch):
    text = build_on(stream(), monkeypatch, delay=0, wait=60)
    assert "building kernel slow: inferring bounds [00:0" in text
    assert not text.rstrip("\r").rpartition("\r")[2].strip()


def test_a_short_build_and_a_pipe_show_nothing(monkeypatch):
    assert build_on(Stream(True), monkeypatch, delay=3600, wait=0) == ""
    assert build_on(Stream(False), monkeypatch, delay=0, wait=0.3) == ""


def test_the_collector_is_left_as_it_was_found():
    A, _, C, s = two_stages(4)
    with pytest.raises(tx.Error):
        tx.build(s, [C])
    assert gc.isenabled()
    gc.disable()
    try:
        tx.build(s, [A, C])
        assert not gc.isenabled()
    finally:
        gc.enable()
