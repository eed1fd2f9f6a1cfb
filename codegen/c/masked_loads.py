"""Keeps gcc from vectorizing conditional loads of neighbouring elements as a group.

gcc 12 gives all the vectors of such a group the mask of the first, and until 14 it drops their
permutation. It may move any load into a branch, so all the loads of a loop with one count.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.arith.polynomial import constant_stride
from ...ir.dtypes import BOOL
from ...ir.expr import Binary, Const, Expr, Select, mentions
from ...ir.memory import Load
from ...ir.node import postorder
from ...ir.stmt import For, If, Stmt, all_nodes, children, expressions, walk
from .text.prelude import Prelude

_STAY_SCALAR = """\
/* gcc's vectorizer can give conditional loads of neighbouring elements the wrong masks. */
#define TX_STAY_SCALAR __asm__("")"""
_MAX_PEELED_ITERATIONS = 16


def stay_scalar(c: Prelude) -> str:
    """A statement that no loop around it is vectorized with."""
    return f"{c.define('TX_STAY_SCALAR', _STAY_SCALAR)};"


def may_mask_loads(loop: For) -> bool:
    """Whether it branches, outside its inner loops, and is left for gcc to vectorize."""
    if Load not in loop.body.symbols or not any(map(_branches, _outside_loops(loop.body))):
        return False
    return all(node.lanes == 1 for node in all_nodes(loop.body))


def may_group_loads(loop: For) -> bool:
    """False if each load takes one element after another, which holds while the loop is rolled."""
    if any(isinstance(each, For) for each in walk(loop.body)):
        return True
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        if loop.stop.value - loop.start.value <= _MAX_PEELED_ITERATIONS:
            return True  # it gains more from being unrolled
    loads = (node for node in all_nodes(loop.body) if isinstance(node, Load))
    return not all(_is_consecutive(offset, loop) for load in loads for offset in load.indices)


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


def _branches(statement: Stmt) -> bool:
    return isinstance(statement, If) or any(map(_is_choice, postorder(expressions(statement))))


def _is_choice(node: Expr) -> bool:
    if not isinstance(node, Binary):
        return isinstance(node, Select)
    is_shift_by_data = node.op in ("<<", ">>") and not isinstance(node.b, Const)
    return is_shift_by_data or (node.op in ("&", "|") and node.dtype == BOOL)
