"""Loads columns of a matrix as pieces of its rows, and transposes those in registers.

Every shuffle stays within 16 bytes, where it is one instruction on any machine.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...ir import dtypes
from ...ir.arith.polynomial import simplify_node, split_constant
from ...ir.expr import Expr
from ...ir.memory import Buffer, Load
from ...ir.stmt import Stmt
from ...ir.vector import Pack, Shuffle, VectorLoad
from ..analysis.accesses import has_effect
from ..bindings import bind
from .shared_loads import Shared, share_loads

_PIECE_BYTES = 16


def transpose_loads(body: Stmt) -> Stmt:
    return share_loads(body, Pack, _transposed)


def _transposed(loads: Sequence[Expr]) -> Shared:
    columns: dict[tuple[Buffer, tuple[Expr, ...]], dict[int, Expr]] = defaultdict(dict)
    for node in loads:
        lanes = [each for each in node.operands if isinstance(each, Load) and each.indices]
        if isinstance(node, Pack) and len(lanes) == node.lanes:
            if all(each.buffer is lanes[0].buffer and not has_effect(each) for each in lanes):
                column = split_constant(lanes[0].indices[0])[1]
                rows = tuple(simplify_node(each.indices[0] - column) for each in lanes)
                columns[lanes[0].buffer, rows][column] = node
    shared = Shared({}, [])
    for (buffer, rows), found in columns.items():
        most = min(_PIECE_BYTES // dtypes.itemsize(buffer.dtype), len(rows))
        for first, size in _runs(sorted(found), most) if buffer.dtype != dtypes.BOOL else ():
            pieces = [VectorLoad(buffer, simplify_node(row + first), size, None) for row in rows]
            vectors = [_joined(pieces[at::size]) for at in range(size)]
            for _ in range(size.bit_length() - 1):
                vectors = _zipped([bind(buffer.name, v, shared.lets) for v in vectors], size)
            shared.values.update((found[first + at], v) for at, v in enumerate(vectors))
    return shared


def _runs(columns: Sequence[int], most: int) -> Iterator[tuple[int, int]]:
    """The first and the number of those that follow each other: `most`, or half as many."""
    at = 0
    while at < len(columns):
        size = next(
            (n for n in (most, most // 2) if columns[at + n - 1 : at + n] == [columns[at] + n - 1]),
            1,
        )
        yield from [(columns[at], size)] * (size > 1)
        at += size


def _joined(pieces: Sequence[Expr]) -> Expr:
    if len(pieces) == 1:
        return pieces[0]
    low, high = _joined(pieces[: len(pieces) // 2]), _joined(pieces[len(pieces) // 2 :])
    return Shuffle(low, high, tuple(range(2 * low.lanes)))


def _zipped(vectors: Sequence[Expr], size: int) -> list[Expr]:
    """Interleaves each of the first half with one of the second, piece by piece."""
    lanes, half = vectors[0].lanes, size // 2
    low = [at // size * size + at % size // 2 + at % 2 * lanes for at in range(lanes)]
    return [
        Shuffle(a, b, tuple(at + shift for at in low))
        for a, b in zip(vectors[:half], vectors[half:], strict=True)
        for shift in (0, half)
    ]
