"""The user's shared libraries, of which a process can hold only one version under each name."""

from __future__ import annotations

import hashlib
import os
import struct
from pathlib import Path
from typing import NamedTuple

from ...ir.errors import ToolchainError
from ..toolchain.dependencies import stamp_of

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SHT_DYNAMIC, _DT_SONAME = 6, 14


class SharedLibrary(NamedTuple):
    path: str
    names: tuple[str, ...]
    """Asked for one of these, the loader takes what it has loaded under it, and opens no file."""
    digest: bytes


_examined: dict[str, tuple[object, SharedLibrary]] = {}
_loaded: dict[str, SharedLibrary] = {}


def examine(title: str, path: str, name: str) -> SharedLibrary:
    """Refuses a file in whose place the loader would take another, which it knows as `name`."""
    stamp = stamp_of(path)
    if path not in _examined or _examined[path][0] != stamp:
        content = Path(path).read_bytes()
        names = (path, _soname(content) or name)
        _examined[path] = stamp, SharedLibrary(path, names, hashlib.sha256(content).digest())
    library = _examined[path][1]
    rivals = [_loaded[each] for each in library.names if each in _loaded]
    if any(r.digest != library.digest for r in rivals) or (not rivals and _is_replaced(path)):
        raise ToolchainError(
            f"{title}: this process has already loaded another version of {path}, and would go on "
            "running that one. Restart Python, give the new library another file name and soname, "
            "or link it as a static archive."
        )
    return library


def note_loaded(library: SharedLibrary) -> None:
    _loaded.update(dict.fromkeys(library.names, library))


def _is_replaced(path: str) -> bool:
    """Whether something else in this process has loaded a file that used to be at `path`."""
    try:
        mappings = Path("/proc/self/maps").read_bytes()
    except OSError:
        return False
    return os.fsencode(f" {os.path.realpath(path)} (deleted)\n") in mappings


def _soname(content: bytes) -> str | None:
    if not content.startswith(_ELF_64_LITTLE_ENDIAN):
        return None
    table, entry_size, count = struct.unpack_from("<40xQ10xHH", content)
    sections = [
        struct.unpack_from("<4xI16xQQI", content, table + at * entry_size) for at in range(count)
    ]
    for kind, offset, size, strings in sections:
        if kind == _SHT_DYNAMIC:
            for tag, value in struct.iter_unpack("<qQ", content[offset : offset + size]):
                if tag == _DT_SONAME:
                    start = sections[strings][1] + value
                    return os.fsdecode(content[start : content.index(0, start)])
    return None
