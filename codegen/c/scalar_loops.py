"""Keeps gcc's vectorizer from the scalar loops that it gets wrong.

It unrolls short inner loops, and takes loads of neighbouring elements as a group. Then:

- gcc 12 gives all the vectors of a conditional group the mask of the first, and until 14 it drops
  their permutation. It may move any load into a branch, so all those of a loop with one count.
- gcc 11 and 12 miscount a float sum whose terms are a group in another order than that of memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.arith.polynomial import constant_stride, difference, linear_in, split_constant
from ...ir.dtypes import BOOL, is_float
from ...ir.expr import Binary, Const, Expr, Select, mentions
from ...ir.memory import Buffer, Load
from ...ir.node import postorder
from ...ir.stmt import (
    For,
    If,
    Let,
    Stmt,
    Store,
    all_nodes,
    allocated_buffers,
    children,
    expressions,
    walk,
)
from ...ir.vector import VectorLoad
from .text.prelude import Prelude

_STAY_SCALAR = """\
/* gcc's vectorizer can go wrong on loads of neighbouring elements, if masked or out of order. */
#define TX_STAY_SCALAR __asm__("")"""
_MAX_PEELED_ITERATIONS = 16


def stay_scalar(c: Prelude) -> str:
    """A statement that no loop around it is vectorized with."""
    return f"{c.define('TX_STAY_SCALAR', _STAY_SCALAR)};"


def must_stay_scalar(loop: For) -> bool:
    if not _is_left_to_gcc(loop):
        return False
    return (_branches(loop) and _may_group(loop)) or (_sums_floats(loop) and _may_permute(loop))


def must_stay_rolled(loop: For) -> bool:
    """Whether its conditional loads would become a group if it were unrolled."""
    return _is_left_to_gcc(loop) and _branches(loop) and not _may_group(loop)


def _is_left_to_gcc(loop: For) -> bool:
    if Load not in loop.body.symbols or VectorLoad in loop.body.symbols:
        return False
    return all(node.lanes == 1 for node in all_nodes(loop.body))


def _loads(loop: For) -> list[Load]:
    """One that stands in several statements is listed for each."""
    nodes = (node for each in walk(loop.body) for node in postorder(expressions(each)))
    return [node for node in nodes if isinstance(node, Load) and node.indices]


def _inner_loops(loop: For) -> list[For]:
    return [each for each in walk(loop.body) if isinstance(each, For)]


def _may_group(loop: For) -> bool:
    """A short loop counts, as it gains more from being unrolled than from being vectorized."""
    count = difference(loop.stop, loop.start)
    if _inner_loops(loop) or (count is not None and count <= _MAX_PEELED_ITERATIONS):
        return True
    return not all(_is_consecutive(load.indices[0], loop) for load in _loads(loop))


def _sums_floats(loop: For) -> bool:
    """Whether its iterations store a float in the same place."""
    own = set(allocated_buffers(loop.body))
    return any(
        is_float(each.value.dtype) and not any(mentions(at, loop.var) for at in each.indices)
        for each in walk(loop.body)
        if isinstance(each, Store) and each.buffer not in own
    )


def _may_permute(loop: For) -> bool:
    """Whether an iteration may load neighbours other than from left to right."""
    loads, inner = _loads(loop), _inner_loops(loop)
    names = [each.var for each in walk(loop.body) if isinstance(each, Let)]
    for (offset,) in (load.indices for load in loads if inner):
        forms = [linear_in(offset, each.var) for each in inner]
        if mentions(offset, *names) or not all(forms):
            return True
        strides = [form[0].value for form in forms if form and isinstance(form[0], Const)]
        moving = [stride for stride in strides if stride]
        if moving != sorted(map(abs, moving), reverse=True):
            return True
    apart: dict[Buffer, list[Expr]] = {}
    for load in loads:
        if not _is_consecutive(load.indices[0], loop):
            apart.setdefault(load.buffer, []).append(load.indices[0])
    return any(_may_be_neighbours(offsets, loop) for offsets in apart.values() if len(offsets) > 1)


def _may_be_neighbours(offsets: list[Expr], loop: For) -> bool:
    if any(mentions(each, *loop.body.defined) for each in offsets):
        return True
    return len({split_constant(each)[0] for each in offsets}) < len(offsets)


def _is_consecutive(offset: Expr, loop: For) -> bool:
    if mentions(offset, *loop.body.defined):
        return False
    found = constant_stride(offset, loop.var)
    return found is not None and abs(found[0]) <= 1


def _outside_loops(statement: Stmt) -> Iterator[Stmt]:
    if not isinstance(statement, For):
        yield statement
        for child in children(statement):
            yield from _outside_loops(child)


def _branches(loop: For) -> bool:
    """Outside its inner loops."""
    return any(
        isinstance(each, If) or any(map(_is_choice, postorder(expressions(each))))
        for each in _outside_loops(loop.body)
    )


def _is_choice(node: Expr) -> bool:
    if not isinstance(node, Binary):
        return isinstance(node, Select)
    is_shift_by_data = node.op in ("<<", ">>") and not isinstance(node.b, Const)
    return is_shift_by_data or (node.op in ("&", "|") and node.dtype == BOOL)
