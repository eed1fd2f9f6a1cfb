"""Runs the C compiler, and explains its failures."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...ir.errors import ToolchainError
from ..source import CSource
from ..target import Target, host_arch, is_foreign
from . import cache
from .dependencies import DependencyReport, Stamp, are_unchanged, without_report
from .options import Options
from .processes import run

Command = tuple[str, ...]

_HOW_TO_INSTALL = (
    "Install gcc (Debian and Ubuntu: apt install gcc libc6-dev; Fedora: dnf install gcc; "
    "macOS: xcode-select --install), or set CC to a C compiler."
)
_SEARCH_PATHS = (
    *("CPATH", "C_INCLUDE_PATH", "SDKROOT", "COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *("LIBRARY_PATH", "LD_RUN_PATH"),
)
_OPTIONAL_FLAGS = ("-mavx512bf16", "-mavxvnni")
"""gcc has them from versions 10 and 11. Without them, the C uses other instructions."""
_MAX_QUOTED_LINES = 12
_NO_CODE = "typedef int tx_nothing;\n"

# A kernel's calls of its own functions must not go to namesakes elsewhere in the process, while
# functions that it does not define may come from there.
_SYMBOL_BINDING = "-Wl,-undefined,dynamic_lookup" if sys.platform == "darwin" else "-Wl,-Bsymbolic"

_without_openmp: set[Command] = set()
"""Compilers found to lack OpenMP. Not kept on disk, so that installing it takes effect."""


class Artifact(NamedTuple):
    content: bytes
    linked: list[str]
    """The files that the linker read."""


class Compiled(NamedTuple):
    artifact: Artifact
    stamps: dict[str, Stamp] | None
    """Of the files on which it depends. None if it must not be cached."""


Objects = Callable[[], Sequence[Compiled]]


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


def shared_library(
    title: str, source: CSource, options: Options, objects: Objects | None = None
) -> Artifact:
    """A shared library built from `source`, from the cache if it is there.

    `objects` waits for the same code compiled in pieces, which are then only linked.
    """
    compiler = find_compiler()
    if source.parallel and compiler not in _without_openmp:
        try:
            return _cached_library(title, source, options, (*compiler, "-fopenmp"), objects)
        except _CompilerError as error:
            if not re.search(r"openmp|\bomp\.h|(lib|-l)g?omp\b", error.diagnostics, re.IGNORECASE):
                raise
            objects = None
    library = _cached_library(title, source, options, compiler, objects)
    if source.parallel:
        _without_openmp.add(compiler)
        warnings.warn(
            f"{compiler[0]} has no OpenMP, so parallel loops run on one thread. "
            "Use gcc, or install libomp for clang.",
            stacklevel=2,
        )
    return library


def assembly(title: str, source: CSource, options: Options) -> str:
    command = [*_command(options, source.parallel), "-S"]
    return _compile(title, source.text, command).artifact.content.decode(errors="replace")


def object_file(
    title: str, text: str, options: Options, parallel: bool, cancelled: threading.Event
) -> Compiled:
    return _compile(title, text, [*_command(options, parallel), "-pipe", "-c"], cancelled=cancelled)


def _command(options: Options, parallel: bool) -> list[str]:
    compiler = _compiler_for(options.target)
    threads = ["-fopenmp"] if parallel and compiler not in _without_openmp else []
    return [*compiler, *threads, *options.compile_flags(), "-fPIC"]


def _cached_library(
    title: str, source: CSource, options: Options, compiler: Command, objects: Objects | None
) -> Artifact:
    """An entry is a line of JSON, which says what it depends on, and then the library."""
    command = [*compiler, *options.compile_flags(), "-fPIC", "-shared", "-pipe", _SYMBOL_BINDING]
    programs = filter(None, map(shutil.which, compiler))  # two, behind a wrapper such as ccache
    key = cache.key_of(
        source.text,
        command,
        options.link_flags(),
        host_arch(),
        options.target.key,
        [_version_of(path) for path in (*programs, *options.library_files())],
        {variable: os.environ.get(variable) for variable in _SEARCH_PATHS},
    )
    if entry := cache.fetch(key):
        head, _, content = entry.partition(b"\n")
        stamps, linked = json.loads(head)
        if are_unchanged(stamps):
            return Artifact(content, linked)
    text, pieces = (_NO_CODE, objects()) if objects else (source.text, [])
    binary, stamps = _compile(title, text, command, options.link_flags(), pieces)
    if stamps is not None:
        cache.store(key, json.dumps([stamps, binary.linked]).encode() + b"\n" + binary.content)
    return binary


def _version_of(path: str) -> tuple[int, int]:
    """What changes when a file is replaced. Asking a compiler its version takes a subprocess."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise ToolchainError(
            f"cannot read {path}: {error.strerror}. Correct the path in libraries=."
        ) from None
    return status.st_size, status.st_mtime_ns


def _compile(
    title: str,
    source: str,
    command: list[str],
    linked: Sequence[str] = (),
    pieces: Sequence[Compiled] = (),
    cancelled: threading.Event | None = None,
) -> Compiled:
    try:
        with tempfile.TemporaryDirectory(prefix="tensorexpr-") as folder:
            objects = [Path(folder, f"{number}.o") for number in range(len(pieces))]
            for path, piece in zip(objects, pieces, strict=True):
                path.write_bytes(piece.artifact.content)
            text, output, rule = (Path(folder, f"kernel.{end}") for end in ("c", "out", "d"))
            text.write_text(source, encoding="utf-8")
            rule.touch()
            files = ["-iquote", ".", str(text), *map(str, objects), "-o", str(output), *linked]
            flags = DependencyReport.flags(rule, bool(linked))
            # With TMPDIR, a compiler that is killed leaves no files behind.
            result = run([*command, *flags, *files], cancelled, TMPDIR=folder)
            for path in objects:  # so that the report does not take them for libraries
                path.unlink()
            if result.returncode == 0:
                report = DependencyReport(
                    os.fsdecode(rule.read_bytes()), result.stdout, result.stderr
                )
                stamps = report.stamps(text, [*command, *linked])
                for _, more in pieces:
                    stamps = None if stamps is None or more is None else stamps | more
                return Compiled(Artifact(output.read_bytes(), report.linked()), stamps)
    except OSError as error:
        raise ToolchainError(
            f"{title}: cannot compile with {command[0]}: {error}. "
            "Check that it is a C compiler, and that TMPDIR names a folder with room to write."
        ) from None
    diagnostics = without_report(result.stderr).replace(f"{folder}{os.sep}", "")
    if unknown := [flag for flag in _OPTIONAL_FLAGS if flag in command and flag in diagnostics]:
        command = [word for word in command if word not in unknown]
        return _compile(title, source, command, linked, pieces, cancelled)
    failure = _CompilerError(f"{title}: {_explain(command[0], result.returncode, diagnostics)}")
    failure.diagnostics = diagnostics
    raise failure


def _explain(compiler: str, status: int, diagnostics: str) -> str:
    if status == -signal.SIGINT:  # Ctrl-C raises in the main thread only
        return f"{compiler} was interrupted. Build it again."
    if status < 0 or re.search(r"Killed|out of memory|memory exhausted", diagnostics):
        return (
            f"{compiler} was killed or ran out of memory. "
            "Unroll less, vectorize by a smaller factor, or inline fewer stages."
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
