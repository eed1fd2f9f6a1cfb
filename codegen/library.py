"""A compiled kernel, loaded into this process."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile
import weakref
from contextlib import suppress
from typing import Any

from ..ir.errors import ToolchainError
from .cache import cache_folder
from .options import Options

_process = ctypes.CDLL(None)
_process.dlclose.argtypes = [ctypes.c_void_p]

_OMP_PAUSE_SOFT = 1


class Library:
    """Loaded from a private copy, so that nothing done to the cache can harm a running kernel."""

    def __init__(self, title: str, content: bytes, options: Options) -> None:
        try:
            for path in options.shared_library_files():
                ctypes.CDLL(path)  # the loader would not find it off its search path
            self._loaded = _load(content)
        except OSError as error:
            raise ToolchainError(f"{title}: {_explain(str(error))}") from None
        _openmp.note(self._loaded, self)
        # A search may build more kernels than a process can map, so unused ones are unloaded.
        # The user's libraries would go with them, and may have threads or state.
        if not options.libraries:
            weakref.finalize(self, _process.dlclose, self._loaded._handle).atexit = False

    def function(self, symbol: str, result: Any, arguments: list[Any]) -> Any:
        """Valid while this object lives. A call releases the GIL."""
        function = self._loaded[symbol]
        function.restype, function.argtypes = result, arguments
        return function


def _load(content: bytes) -> ctypes.CDLL:
    folder = tempfile.gettempdir()
    if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
        folder = str(cache_folder().absolute())
        os.makedirs(folder, mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix="tensorexpr-", suffix=".so", dir=folder) as file:
        file.write(content)
        file.flush()
        return ctypes.CDLL(file.name)


def _explain(complaint: str) -> str:
    if found := re.search(r"(?:undefined symbol: |symbol not found[^']*'_)(\w+)", complaint):
        return (
            f"it calls the C function {found[1]}, which is not in libm, in libraries= or in this "
            "process. Correct the name, pass its library in libraries=, or define it with "
            "pragma('import_c')."
        )
    if found := re.match(r"(.+): cannot open shared object", complaint):
        return (
            f"it needs {found[1]}, which was not found. "
            "Give its path in libraries=, or add its folder to LD_LIBRARY_PATH."
        )
    return f"it cannot be loaded: {complaint}. Set TMPDIR to a folder from which programs may run."


class _OpenMPRuntimes:
    """Keeps each OpenMP runtime that kernels use loaded, and usable across a fork.

    A child inherits libgomp's record of its worker threads but not the threads, and would wait
    for them for ever. So they are dismissed before a fork, and each side starts its own again.
    """

    def __init__(self) -> None:
        self._by_address: dict[int | None, tuple[ctypes.CDLL, Library]] = {}
        self._still_running: list[ctypes.CDLL] = []
        os.register_at_fork(before=self._dismiss_workers, after_in_child=self._go_serial)

    def note(self, loaded: ctypes.CDLL, owner: Library) -> None:
        if not hasattr(loaded, "omp_set_num_threads"):
            return
        # A runtime that another package made global takes the place of the one linked.
        for runtime in (loaded, _process):
            with suppress(AttributeError):
                address = ctypes.cast(runtime["omp_set_num_threads"], ctypes.c_void_p).value
                self._by_address.setdefault(address, (runtime, owner))

    def _dismiss_workers(self) -> None:
        self._still_running = [
            runtime
            for runtime, _ in list(self._by_address.values())
            if not hasattr(runtime, "omp_pause_resource_all")  # before gcc 9
            or runtime.omp_pause_resource_all(_OMP_PAUSE_SOFT) != 0
        ]

    def _go_serial(self) -> None:
        for runtime in self._still_running:
            runtime.omp_set_num_threads(1)


_openmp = _OpenMPRuntimes()
