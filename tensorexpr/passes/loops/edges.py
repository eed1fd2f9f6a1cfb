"""Shorter code for the edges of loops, where gathers are not worth the C compiler's time."""

from __future__ import annotations

from collections.abc import Collection

from ...ir.arith.polynomial import constant_stride, terms
from ...ir.expr import Const, Expr, variables
from ...ir.memory import Buffer, Load
from ...ir.stmt import For, Stmt, is_vectorized, stored_buffers, transform, walk
from ..analysis.accesses import MEMORY, is_pure, own_parts
from ..remarks import Reason, Remarks


def serialize_gathers(edge: Stmt, tiles: Collection[Buffer], remarks: Remarks) -> Stmt:
    """Makes serial the vectorized loops that would go lane by lane anyway.

    Not those that accumulate or touch one of `tiles`: registers need constant indices.
    """

    def change(loop: Stmt) -> Stmt:
        if not is_vectorized(loop):
            return loop
        parts = (part for each in walk(loop) for part in own_parts(each, MEMORY))
        loads = [part for part in parts if isinstance(part, Load)]
        written = set(stored_buffers(loop))
        if any(load.buffer in written for load in loads) or not loop.symbols.isdisjoint(tiles):
            return loop
        gather = next((load for load in loads if _is_gathered(load.indices[0], loop)), None)
        return loop if gather is None else remarks.serial(loop, Reason.EDGE, gather.buffer)

    return transform(edge, change, only={"vectorized"})


def _is_gathered(offset: Expr, loop: For) -> bool:
    """Whether each lane would test the mask, or clamp its index, for a load of its own."""
    if constant_stride(offset, loop.var):
        return False
    if not (isinstance(loop.start, Const) and isinstance(loop.stop, Const)):
        return True
    atoms = (atom for monomial in terms(offset) for atom in monomial if loop.var in atom.symbols)
    clamps = (atom for atom in atoms if atom.symbols & {"min", "max"} and is_pure(atom))
    return any(len(variables(atom)) > 1 for atom in clamps)
