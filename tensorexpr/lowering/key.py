"""The key under which a program's C is cached: all that lowering reads, and lowering itself."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from importlib import resources
from typing import Any

from ..ir.expr import Var
from ..ir.node import Node
from ..ir.serialize import serialize
from ..schedule.schedule import Schedule
from ..tensor.constant import ConstantOp
from ..tensor.tensor import Operation
from .pragmas import imports_files

_PACKAGE = __name__.partition(".")[0]
_UNREAD = {
    Schedule: ("history", "origin"),
    Operation: ("attrs", "surrogate"),
    ConstantOp: ("value",),
}
"""Attributes that only record something, that are the user's own, or that no C depends on."""


class _OpaqueError(Exception):
    """The schedule holds an object, such as a function, whose content cannot be told."""


def program_key(schedule: Schedule, args: Sequence[Any] | None, checked: bool) -> str | None:
    """Equal for two programs only if they lower alike. None if that cannot be told."""
    if any(map(imports_files, schedule.stages)):
        return None
    program = {"schedule": schedule, "args": args, "checked": bool(checked)}
    try:
        return _COMPILER + serialize([program], _parts).digest
    except _OpaqueError:
        return None


def _parts(value: Any) -> Sequence[Any]:
    """Every attribute counts unless it is listed, so that a new one cannot be forgotten."""
    kind: type = type(value)
    if isinstance(value, Var):
        return kind.__name__, value.name, value.dtype, value.lanes
    if isinstance(value, Node):
        return kind.__name__, *value.fields()
    if kind is dict:
        return "dict", *value.items()
    if kind.__module__.partition(".")[0] != _PACKAGE or not hasattr(value, "__dict__"):
        raise _OpaqueError
    unread = _unread(kind)
    return kind.__name__, *(item for item in vars(value).items() if item[0] not in unread)


@cache
def _unread(kind: type) -> set[str]:
    """A cached property repeats what the others say, and is there only once it was asked for."""
    listed = {name for base, names in _UNREAD.items() if issubclass(kind, base) for name in names}
    return listed | {n for n in dir(kind) if isinstance(getattr(kind, n, None), cached_property)}


def _sources(folder: Any) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")) and entry.is_file():
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)


_COMPILER = hashlib.sha256(b"\0".join(_sources(resources.files(_PACKAGE)))).hexdigest()
"""Read on import, since an upgrade may replace the files while the old code still runs."""
