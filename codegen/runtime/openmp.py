"""The OpenMP runtimes that kernels use: how they start, and how they get across a fork."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_COUNT = "OMP_NUM_THREADS"
_PAUSE_SOFT = 1

_process = ctypes.CDLL(None)
_environment_on_import = dict(os.environ)


@contextmanager
def users_environment() -> Iterator[None]:
    """For a runtime to start in, which is when it reads its variables.

    A local Dask cluster leaves OMP_NUM_THREADS=1, which is meant for its workers, in the process
    that starts them.
    """
    found = os.environ.get(_COUNT)
    if found is None or not _is_set_by_dask(os.environ):
        yield
        return
    is_too_late = _is_set_by_dask(_environment_on_import)
    earlier = _environment_on_start() if is_too_late else _environment_on_import
    try:
        del os.environ[_COUNT]
        os.environ.update({_COUNT: earlier[_COUNT]} if _COUNT in earlier else {})
        yield
    finally:
        os.environ[_COUNT] = found


def _is_set_by_dask(environment: Mapping[str, str]) -> bool:
    if "distributed.nanny" not in sys.modules:
        return False
    meant = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ")
    has_all = all(name in environment for name, value in meant.items() if value is not None)
    return has_all and environment.get(_COUNT) == str(meant.get(_COUNT))


def _environment_on_start() -> Mapping[str, str]:
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return _environment_on_import
    return dict(entry.partition("=")[::2] for entry in entries)


class _Runtimes:
    """Keeps each runtime loaded, and usable across a fork.

    A child inherits libgomp's record of its worker threads but not the threads, and would wait
    for them for ever. So they are dismissed before a fork, and each side starts its own again.
    LLVM's libomp starts afresh in the child by itself, and only has to be told the count.
    """

    def __init__(self) -> None:
        self._by_address: dict[int | None, tuple[ctypes.CDLL, object]] = {}
        self._counts_in_child: list[tuple[ctypes.CDLL, int]] = []
        os.register_at_fork(before=self._prepare_fork, after_in_child=self._resume)

    def note(self, loaded: ctypes.CDLL, owner: object) -> None:
        """`loaded` is a kernel, which stays loaded while `owner` lives."""
        if not hasattr(loaded, "omp_set_num_threads"):
            return
        # A runtime that another package made global takes the place of the one linked.
        for runtime in (loaded, _process):
            with suppress(AttributeError):
                address = ctypes.cast(runtime["omp_set_num_threads"], ctypes.c_void_p).value
                if address not in self._by_address:
                    self._by_address[address] = runtime, owner
                    runtime.omp_get_max_threads()  # libomp starts at its first call

    def _prepare_fork(self) -> None:
        self._counts_in_child = [
            (runtime, runtime.omp_get_max_threads() if _survives_fork(runtime) else 1)
            for runtime, _ in list(self._by_address.values())
        ]

    def _resume(self) -> None:
        for runtime, count in self._counts_in_child:
            runtime.omp_set_num_threads(count)


def _survives_fork(runtime: ctypes.CDLL) -> bool:
    """Dismisses its workers if that is needed. It cannot be done inside a parallel region."""
    if hasattr(runtime, "kmp_get_blocktime"):
        return True
    # A package may have brought a libgomp from before gcc 9.
    pause = getattr(runtime, "omp_pause_resource_all", None)
    return pause is not None and bool(pause(_PAUSE_SOFT) == 0)


runtimes = _Runtimes()
