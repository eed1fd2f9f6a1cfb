"""Runs the C compiler, and explains its failures."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..ir.errors import ToolchainError
from . import cache
from .options import Options
from .source import CSource
from .target import Target, host_arch, is_foreign

Command = tuple[str, ...]

_HOW_TO_INSTALL = (
    "Install gcc (Debian and Ubuntu: apt install gcc libc6-dev; Fedora: dnf install gcc; "
    "macOS: xcode-select --install), or set CC to a C compiler."
)
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH")
_LOCAL_INCLUDE = re.compile(r'^\s*#\s*include\s*"', re.MULTILINE)
_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"](.+?)[>"]', re.MULTILINE)
_MAX_QUOTED_LINES = 12

# A kernel's calls of its own functions must not go to namesakes elsewhere in the process, while
# functions that it does not define may come from there.
_SYMBOL_BINDING = "-Wl,-undefined,dynamic_lookup" if sys.platform == "darwin" else "-Wl,-Bsymbolic"

_without_openmp: set[Command] = set()
"""Compilers found to lack OpenMP. Not kept on disk, so that installing it takes effect."""


class _CompilerError(ToolchainError):
    diagnostics = ""


def find_compiler() -> Command:
    """The host's C compiler: the command in CC, or else the first usual one that is installed."""
    chosen = os.environ.get("CC", "").strip()
    if not chosen:
        if path := next(filter(None, map(shutil.which, ("gcc", "cc", "clang"))), None):
            return (path,)
        raise ToolchainError(f"no C compiler was found on the PATH. {_HOW_TO_INSTALL}")
    try:
        program, *arguments = [chosen] if os.path.isfile(chosen) else shlex.split(chosen)
    except ValueError as error:
        raise ToolchainError(f"CC is {chosen!r}, which is no command: {error}.") from None
    if path := shutil.which(program):
        return (os.path.abspath(path), *arguments)
    raise ToolchainError(f"CC is {chosen!r}, but there is no such program. {_HOW_TO_INSTALL}")


def _compiler_for(target: Target) -> Command:
    if not is_foreign(target):
        return find_compiler()
    if path := shutil.which(f"{target.arch}-linux-gnu-gcc"):
        return (path,)
    raise ToolchainError(
        f"target {target} needs the cross compiler {target.arch}-linux-gnu-gcc. Install it "
        f"(Debian and Ubuntu: apt install gcc-{target.arch.replace('_', '-')}-linux-gnu)."
    )


def shared_library(title: str, source: CSource, options: Options) -> bytes:
    """The content of a shared library built from `source`, from the cache if it is there."""
    compiler = find_compiler()
    if source.parallel and compiler not in _without_openmp:
        try:
            return _cached_library(title, source, options, (*compiler, "-fopenmp"))
        except _CompilerError as error:
            if not re.search(r"openmp|\bomp\.h|(lib|-l)g?omp\b", error.diagnostics, re.IGNORECASE):
                raise
    library = _cached_library(title, source, options, compiler)
    if source.parallel:
        _without_openmp.add(compiler)
        warnings.warn(
            f"{compiler[0]} has no OpenMP, so parallel loops run on one thread. "
            "Use gcc, or install libomp for clang.",
            stacklevel=2,
        )
    return library


def assembly(title: str, source: CSource, options: Options) -> str:
    compiler = _compiler_for(options.target)
    threads = ["-fopenmp"] if source.parallel and compiler not in _without_openmp else []
    command = [*compiler, *threads, *options.compile_flags(), "-fPIC", "-S"]
    return _compile(title, source, command).decode(errors="replace")


def _cached_library(title: str, source: CSource, options: Options, compiler: Command) -> bytes:
    command = [*compiler, *options.compile_flags(), "-fPIC", "-shared", "-pipe", _SYMBOL_BINDING]
    if _LOCAL_INCLUDE.search(source.text):  # the key would miss a change to the user's header
        return _compile(title, source, command, options.link_flags())
    programs = filter(None, map(shutil.which, compiler))  # two, behind a wrapper such as ccache
    key = cache.key_of(
        source.text,
        command,
        options.link_flags(),
        host_arch(),
        sorted(options.target.features),
        [_version_of(path) for path in (*programs, *options.library_files())],
        [os.environ.get(variable) for variable in _SEARCH_PATHS],
        [(path, _version_of(path)) for path in _searched_files(source, options)],
    )
    library = cache.fetch(key)
    if library is None:
        library = _compile(title, source, command, options.link_flags())
        cache.store(key, library)
    return library


def _searched_files(source: CSource, options: Options) -> list[str]:
    """The headers and archives on the user's search paths whose content goes into a kernel."""

    def found(names: Iterable[str], folders: Sequence[str]) -> list[str]:
        paths = (os.path.join(folder, name) for name in names for folder in folders)
        return [os.path.realpath(path) for path in paths if os.path.isfile(path)]

    includes, headers = _folders("CPATH") + _folders("C_INCLUDE_PATH"), set[str]()
    pending = found(_INCLUDE.findall(source.text), includes)
    while pending:
        if (header := pending.pop()) not in headers:
            headers.add(header)
            with suppress(OSError):
                names = _INCLUDE.findall(Path(header).read_text("utf-8", "replace"))
                pending += found(names, [os.path.dirname(header), *includes])
    archives = (file for name in options.libraries for file in (name, f"lib{name}.a"))
    return [*sorted(headers), *found(archives, _folders("LIBRARY_PATH"))]


def _folders(variable: str) -> list[str]:
    return os.environ[variable].split(os.pathsep) if os.environ.get(variable) else []


def _version_of(path: str) -> tuple[int, int]:
    """What changes when a file is replaced. Asking a compiler its version takes a subprocess."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise ToolchainError(
            f"cannot read {path}: {error.strerror}. Correct the path in libraries=."
        ) from None
    return status.st_size, status.st_mtime_ns


def _compile(title: str, source: CSource, command: list[str], linked: Sequence[str] = ()) -> bytes:
    try:
        with tempfile.TemporaryDirectory(prefix="tensorexpr-") as folder:
            text, output = Path(folder, "kernel.c"), Path(folder, "kernel.out")
            text.write_text(source.text, encoding="utf-8")
            result = run([*command, "-iquote", ".", str(text), "-o", str(output), *linked])
            if result.returncode == 0:
                return output.read_bytes()
    except OSError as error:
        raise ToolchainError(
            f"{title}: cannot compile with {command[0]}: {error}. "
            "Check that it is a C compiler, and that TMPDIR names a folder with room to write."
        ) from None
    diagnostics = result.stderr.replace(f"{folder}{os.sep}", "")
    failure = _CompilerError(f"{title}: {_explain(command[0], result.returncode, diagnostics)}")
    failure.diagnostics = diagnostics
    raise failure


def run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"LC_ALL": "C"}  # we read the diagnostics
    if "asan" in environment.get(
        "LD_PRELOAD", ""
    ):  # it is for kernels, and would slow the compiler
        del environment["LD_PRELOAD"]
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment,
        check=False,
    )


def _explain(compiler: str, status: int, diagnostics: str) -> str:
    if status < 0 or re.search(r"Killed|out of memory|memory exhausted", diagnostics):
        return (
            f"{compiler} was killed or ran out of memory. "
            "Unroll less, or build with a lower optimize=."
        )
    if found := re.search(r"(?:cannot find|library not found for) -l:?([^\s:]+)", diagnostics):
        return (
            f"the library {found[1]} was not found. "
            "Install its development package, or give its path in libraries=."
        )
    if found := re.search(r"(?:unrecognized [\w -]*option|unknown argument:) '(.+?)'", diagnostics):
        return (
            f"{compiler} does not know the option {found[1]}. "
            "Set CC to a newer compiler, or build with target='portable'."
        )
    lines = diagnostics.splitlines()
    first = next((position for position, line in enumerate(lines) if "error" in line), 0)
    quoted = "".join(f"\n    {line[:200]}" for line in lines[first : first + _MAX_QUOTED_LINES])
    return (
        f"{compiler} could not compile it. Check the C given to import_c, the name and argument "
        f"types of each call_extern, and the files in libraries=. The compiler said:{quoted}"
    )
