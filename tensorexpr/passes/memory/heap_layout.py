"""Offsets in a scratch block, at which buffers that are never alive together share memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeAlias

from ...ir import dtypes
from ...ir.errors import LimitError
from ...ir.expr import Const, Expr, SizeVar, index, maximum
from ...ir.limits import MAX_BUFFER_BYTES
from ...ir.memory import ALIGNMENT, Buffer
from ...ir.stmt import Allocate, For, Prefetch, Stmt, Store, children, own_symbols

_PAGE_BYTES = 4096
"""A load waits for an earlier store whose address is the same modulo this."""
_STAGGER_BYTES = 5 * ALIGNMENT
_STAGGERED_NEIGHBOURS = 4

Lifetime: TypeAlias = int
"""A set of statements, as one bit for each position in the program."""


def lifetimes(body: Stmt) -> dict[Buffer, Lifetime]:
    """When each buffer without a place holds values: from each copy's first use to its last.

    A loop inside the declaration counts whole, since one iteration may read what another wrote.
    """
    copies: list[tuple[Buffer, list[int]]] = []
    current: dict[Buffer, tuple[int, list[int]]] = {}
    loops: list[tuple[int, dict[int, list[int]]]] = []
    position = 0

    def visit(statement: Stmt) -> None:
        nonlocal position
        position += 1
        if isinstance(statement, Allocate) and statement.storage == "memory":
            copies.append((statement.buffer, []))
            current[statement.buffer] = len(loops), copies[-1][1]
        if isinstance(statement, For):
            loops.append((position, {}))
        written = [statement.buffer] if isinstance(statement, Store | Prefetch) else []
        for buffer in current.keys() & own_symbols(statement).union(written):
            depth, uses = current[buffer]
            uses.append(position)
            if depth < len(loops):
                loops[depth][1][id(uses)] = uses
        for child in children(statement):
            visit(child)
        if isinstance(statement, For):
            first, carried = loops.pop()
            for uses in carried.values():
                uses += first, position

    visit(body)
    result: dict[Buffer, Lifetime] = {}
    for buffer, uses in copies:
        first, last = min(uses, default=0), max(uses, default=0)
        result[buffer] = result.get(buffer, 0) | (2 << last) - (1 << first)
    return result


@dataclass(eq=False)
class _Area:
    """Memory that buffers take turns in."""

    busy: Lifetime = 0
    buffers: list[Buffer] = field(default_factory=list)
    sizes: dict[Expr, None] = field(default_factory=dict)

    @property
    def size(self) -> Expr:
        return reduce(maximum, self.sizes)


def lay_out(alive: Mapping[Buffer, Lifetime]) -> tuple[dict[Buffer, Expr], Expr | None]:
    """Each buffer's offset in bytes, and the size of the block if there is any buffer."""
    offsets: dict[Buffer, Expr] = {}
    end: Expr = index(0)
    starts: list[int] = []
    for area in sorted(_share(alive), key=lambda area: not isinstance(area.size, Const)):
        if isinstance(end, Const):
            starts.append(_staggered(end.value, starts[-_STAGGERED_NEIGHBOURS:]))
            end = index(starts[-1])
        offsets |= dict.fromkeys(area.buffers, end)
        if isinstance(area.size, Const):
            end = end + _round_up(area.size, ALIGNMENT)
        else:
            end = end + _round_up(area.size, _PAGE_BYTES) + _STAGGER_BYTES
    return offsets, end if alive else None


def _share(alive: Mapping[Buffer, Lifetime]) -> list[_Area]:
    """Largest first, each buffer joins a free area; for choice, one that has its size already."""
    sizes = {buffer: _bytes(buffer) for buffer in alive}

    def decreasing(buffer: Buffer) -> float:
        size = sizes[buffer]
        return -size.value if isinstance(size, Const) else -float("inf")

    areas: list[_Area] = []
    for buffer in sorted(alive, key=decreasing):
        free = [area for area in areas if not area.busy & alive[buffer]]
        if not free:
            areas.append(_Area())
            free = areas[-1:]
        area = next((area for area in free if sizes[buffer] in area.sizes), free[0])
        area.busy |= alive[buffer]
        area.buffers.append(buffer)
        area.sizes[sizes[buffer]] = None
    return areas


def _bytes(buffer: Buffer) -> Expr:
    size: Expr = index(dtypes.itemsize(buffer.dtype))
    for extent in buffer.shape:
        size = (extent if isinstance(extent, SizeVar) else maximum(extent, 0)) * size
    if isinstance(size, Const) and size.value > MAX_BUFFER_BYTES:
        raise LimitError(
            f"stage {buffer.name}: its buffer would take {size.value:,} bytes, more than a process "
            "can address. Use compute_at or compute_inline, so that less of it is kept at once."
        )
    return size


def _round_up(size: Expr, step: int) -> Expr:
    return (size + (step - 1)) // step * step


def _staggered(offset: int, earlier: list[int]) -> int:
    """The first offset from `offset` on that is not nearly whole pages after an earlier one."""

    def aliases(distance: int) -> bool:
        pages, rest = divmod(distance + _STAGGER_BYTES - 1, _PAGE_BYTES)
        return pages > 0 and rest < 2 * _STAGGER_BYTES - 1

    while any(aliases(offset - start) for start in earlier):
        offset += ALIGNMENT
    return offset
