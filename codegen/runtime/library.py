"""A compiled kernel, loaded into this process."""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

from ...ir.errors import ToolchainError
from ..toolchain.cache import cache_folder
from ..toolchain.compiler import Artifact
from ..toolchain.options import Options
from . import openmp, user_libraries

_dlclose = ctypes.CDLL(None).dlclose
_dlclose.argtypes = [ctypes.c_void_p]


class _Unloader(weakref.ref["Library"]):
    """Its callback is dlclose itself, which takes it for the handle.

    A finalizer written in Python would lose a KeyboardInterrupt that is raised inside it.
    """

    _as_parameter_: int


_unloaders: dict[int, _Unloader] = {}
"""By handle. The loader uses its handles again, so those that are spent do not pile up."""
atexit.register(_unloaders.clear)  # OpenMP's threads may outlive the interpreter


class Library:
    """Loaded from a private copy, so that nothing done to the cache can harm a running kernel."""

    def __init__(self, title: str, binary: Artifact, options: Options) -> None:
        try:
            by_name = [user_libraries.examine(title, *each) for each in _by_name(binary, options)]
            with openmp.users_environment():
                for path in options.shared_library_files():
                    by_path = user_libraries.examine(title, path, path)
                    ctypes.CDLL(path)  # the loader would not find it off its search path
                    user_libraries.note_loaded(by_path)
                self._loaded = _load(binary.content)
                openmp.runtimes.note(self._loaded, self)
        except OSError as error:
            raise ToolchainError(f"{title}: {_explain(str(error))}") from None
        for library in by_name:
            user_libraries.note_loaded(library)
        # A search may build more kernels than a process can map, so unused ones are unloaded.
        # The user's libraries would go with them, and may have threads or state.
        if not options.libraries:
            unloader = _Unloader(self, _dlclose)
            unloader._as_parameter_ = self._loaded._handle
            _unloaders[self._loaded._handle] = unloader

    def function(self, symbol: str, result: Any, arguments: list[Any]) -> Any:
        """Valid while this object lives. A call releases the GIL."""
        function = self._loaded[symbol]
        function.restype, function.argtypes = result, arguments
        return function


def _by_name(binary: Artifact, options: Options) -> Iterator[tuple[str, str]]:
    """The path and the file name of each shared library that the linker has looked up."""
    files = {f for name in options.libraries for f in (name, f"lib{name}.so", f"lib{name}.dylib")}
    for path in binary.linked:
        if (file := os.path.basename(path)) in files and not file.endswith((".a", ".o")):
            yield os.path.abspath(path), file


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
