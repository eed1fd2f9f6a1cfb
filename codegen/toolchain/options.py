"""How a kernel's C is to be compiled, and the compiler flags that say so."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..target import Target

PathLike: TypeAlias = "str | os.PathLike[str]"
Libraries: TypeAlias = "PathLike | Iterable[PathLike] | None"

SANITIZER_FLAGS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1")

_SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")


@dataclass(frozen=True)
class Options:
    target: Target
    strict_fp: bool = False
    libraries: tuple[str, ...] = ()
    """Each is an absolute path, or a name for the linker to look up."""
    sanitize: bool = False
    optimize: int = 3

    def __post_init__(self) -> None:
        if str(self.optimize) not in ("0", "1", "2", "3"):
            raise ArgumentError(f"optimize is {self.optimize!r}. Use 0, 1, 2 or 3, as in -O3.")

    def compile_flags(self) -> list[str]:
        # On instrumented code, higher levels take gcc five times as long, and drop some accesses.
        level = min(int(self.optimize), 1) if self.sanitize else self.optimize
        return [
            "-std=c11",
            f"-O{level}",
            *(("-ffp-contract=off", "-DTX_STRICT_FP") if self.strict_fp else ["-ffp-contract=on"]),
            "-fno-math-errno",
            # gcc 12 takes some addresses of its own making for null, and misses their stores.
            "-fno-delete-null-pointer-checks",
            *self.target.flags,
            *(SANITIZER_FLAGS if self.sanitize else ()),
        ]

    def link_flags(self) -> list[str]:
        return [*map(_link_flag, self.libraries), "-lm"]

    def library_files(self) -> list[str]:
        return list(filter(os.path.isabs, self.libraries))

    def shared_library_files(self) -> list[str]:
        return list(filter(_SHARED_LIBRARY.search, self.library_files()))


def _link_flag(library: str) -> str:
    if os.path.isabs(library):
        return library
    return f"-l:{library}" if _is_file_name(library) else f"-l{library}"


def _is_file_name(library: str) -> bool:
    return library.endswith((".a", ".o")) or bool(_SHARED_LIBRARY.search(library))


def resolve_libraries(libraries: Libraries) -> tuple[str, ...]:
    """The user's `libraries=`, in a form that does not depend on the working folder."""
    if libraries is None:
        return ()
    several = isinstance(libraries, Iterable) and not isinstance(libraries, str)
    return tuple(map(_resolve_library, libraries if several else [libraries]))  # type: ignore[arg-type]


def _resolve_library(library: object) -> str:
    if not isinstance(library, str | os.PathLike) or not library:
        raise ArgumentTypeError(
            f"libraries holds {library!r}. Give names such as 'openblas', or paths of files."
        )
    name = os.fsdecode(library)
    is_path = not isinstance(library, str) or os.sep in name
    if is_path or (_is_file_name(name) and os.path.isfile(name)):
        return os.path.abspath(os.path.expanduser(name))
    return name
