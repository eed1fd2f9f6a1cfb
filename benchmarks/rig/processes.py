"""Fresh processes: for a group with its thread counts, and for a peer that must be kept apart."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from ..harness import Array, Isolated, Missing, optional
from .timing import LocalRunner

_THREAD_COUNTS = ("OMP_NUM_THREADS", "HL_NUM_THREADS", "TVM_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_PATIENCE_SECONDS = 90
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def set_environment(threads: int) -> None:
    """For the processes started from now on: libraries read these as they load."""
    os.environ.update(
        dict.fromkeys((*_THREAD_COUNTS, "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), str(threads))
    )
    # Spin for 2**24 cycles, not 2**28: ample between two calls, and a short wait after a turn.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "24"
    for variable in _HANDICAPS:
        os.environ.pop(variable, None)


def give_up(pid: int) -> None:
    """Kills a process with its compilers, which would otherwise run on into the next cases."""
    # Not at the top: the release's process imports this module, and then its own tensorexpr.
    from tensorexpr.codegen.toolchain.processes import kill_tree

    kill_tree(pid)


@contextmanager
def child(main: Callable[..., None], *arguments: object) -> Iterator[tuple[Connection, int]]:
    """Runs `main(connection, *arguments)` in a new interpreter. Gives the other end and its id."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=main, args=(far, *arguments))
    process.start()
    far.close()
    try:
        yield near, process.pid
    except BaseException:
        give_up(process.pid)
        raise
    finally:
        near.close()
        process.join()


class RemoteRunner:
    def __init__(self, name: str, connection: Connection) -> None:
        self.name, self._connection = name, connection

    def result(self) -> Array:
        return self._ask("result")

    def turn(self, seconds: float) -> list[float]:
        return self._ask("turn", seconds)

    def _ask(self, *request: object) -> Any:
        self._connection.send(request)
        return self._connection.recv()


@contextmanager
def isolate(peer: Isolated, threads: int) -> Iterator[RemoteRunner | Missing]:
    with child(_serve, peer, threads) as (connection, pid):
        if not connection.poll(_PATIENCE_SECONDS):
            give_up(pid)
        try:
            missing = connection.recv()
        except EOFError:
            missing = Missing(peer.name, f"it died, or was not ready in {_PATIENCE_SECONDS} s")
        yield missing or RemoteRunner(peer.name, connection)


def _serve(connection: Connection, peer: Isolated, threads: int) -> None:
    contender = optional(peer.name, peer.make)
    if isinstance(contender, Missing):
        connection.send(contender)
        return
    connection.send(None)
    runner = LocalRunner(contender, threads)
    while True:
        try:
            method, *arguments = connection.recv()
        except EOFError:
            return
        connection.send(getattr(runner, method)(*arguments))
