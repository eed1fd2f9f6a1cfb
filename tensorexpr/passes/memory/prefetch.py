"""Drops the prefetches that straight-line code has no use for."""

from __future__ import annotations

from collections import defaultdict

from ...ir.arith.polynomial import split_constant
from ...ir.expr import Expr
from ...ir.memory import Load, line_length
from ...ir.stmt import Block, Prefetch, Stmt, block, transform
from ..analysis.accesses import access_of, own_parts


def thin_prefetches(body: Stmt) -> Stmt:
    """Those of lines that the code loads, or has already asked for."""

    def thin(statement: Stmt) -> Stmt:
        if not (
            isinstance(statement, Block) and any(isinstance(s, Prefetch) for s in statement.body)
        ):
            return statement
        met: dict[Expr, list[int]] = defaultdict(list)
        for read in (access_of(node) for inner in statement.body for node in own_parts(inner)[:-1]):
            if read is not None:
                base, offset = split_constant(read.offset)
                met[Load(read.buffer, (base,))].append(offset)
        kept: list[Stmt] = []
        for inner in statement.body:
            if isinstance(inner, Prefetch):
                base, offset = split_constant(inner.indices[0])
                near, line = met[Load(inner.buffer, (base,))], line_length(inner.buffer.dtype)
                if any(0 <= offset - other < line for other in near):
                    continue
                near.append(offset)
            kept.append(inner)
        return block(kept)

    return transform(body, thin, only={Prefetch})
