"""Works out a scatter's indices a vector at a time, ahead of the serial loop that uses them."""

from __future__ import annotations

from dataclasses import replace

from ...ir.arith.polynomial import ceil_div, constant_stride, normalize
from ...ir.expr import Cast, Expr, Var, index, minimum
from ...ir.memory import Buffer, Load
from ...ir.node import EFFECT, postorder
from ...ir.stmt import (
    Allocate,
    For,
    Let,
    Stmt,
    Store,
    block,
    specialize,
    statements_of,
    stored_buffers,
    transform,
)

_BATCH = 64
_MIN_OPERATIONS = 3


def batch_indices(body: Stmt) -> Stmt:
    return transform(body, _batched, only={Let})


def _batched(loop: Stmt) -> Stmt:
    if not (isinstance(loop, For) and loop.kind == "serial") or For in loop.body.symbols:
        return loop
    first, *rest = statements_of(loop.body) or [loop]
    match first:
        case Let(name, Cast("index", value)) if _suits_vectors(value, loop):
            pass
        case _:
            return loop
    batch, lane = Var(f"{loop.var.name}.batch"), Var(f"{loop.var.name}.lane")
    start = normalize(loop.start + batch * _BATCH)
    count = normalize(minimum(loop.stop - start, _BATCH))
    indices, at = (
        Buffer(f"{name.name}.batch", value.dtype, (index(_BATCH),)),
        {loop.var: start + lane},
    )
    ahead = specialize(Store(indices, (lane,), value), at)
    used = block([Let(name, Cast("index", Load(indices, (lane,)))), specialize(block(rest), at)])
    both = [
        For(lane, index(0), count, ahead, "vectorized", _BATCH),
        For(lane, index(0), count, used),
    ]
    stop = ceil_div(loop.stop - loop.start, index(_BATCH))
    return replace(
        loop, var=batch, start=index(0), stop=stop, body=block([Allocate(indices), *both])
    )


def _suits_vectors(value: Expr, loop: For) -> bool:
    """Whether it is some arithmetic on consecutive elements, which the loop leaves alone."""
    nodes = postorder(
        [value], operands=lambda node: () if isinstance(node, Load) else node.operands
    )
    strides = [
        constant_stride(node.indices[0], loop.var) for node in nodes if isinstance(node, Load)
    ]
    return (
        value.symbols.isdisjoint([EFFECT, *stored_buffers(loop)])
        and all(stride and stride[0] in (0, 1) for stride in strides)
        and sum(bool(node.operands) for node in nodes) - len(strides) >= _MIN_OPERATIONS
    )
