"""Which products an FMA may swallow.

Left to the C compiler, that would depend on what else is in the same basic block, so two copies of
an inlined or recomputed element could differ: `x * s - max(x * s)` would not be 0 at the peak.
Products are therefore marked in the expression as it is written, and every copy keeps the mark.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias, TypeGuard

from .dtypes import INDEX
from .expr import Binary, Expr, Producer, Read, index
from .node import postorder, rewrite

Form: TypeAlias = frozenset[Expr]


class Fusable(Binary):
    """A product that need not be rounded before something is added to it."""


def is_product(node: Expr) -> TypeGuard[Binary]:
    return isinstance(node, Binary) and node.op == "*" and node.dtype in ("float32", "float64")


def is_addition(node: Expr) -> TypeGuard[Binary]:
    return isinstance(node, Binary) and node.op in ("+", "-")


class Forms:
    """A product's form is its factors without their indices. Two of one form may be one number."""

    def __init__(self) -> None:
        self._done: dict[Expr, Expr] = {}

    def of(self, product: Expr) -> Form:
        return frozenset(map(self._unindexed, product.operands))

    def note_copy(self, copy: Producer, element: Read) -> None:
        self._done[Read(copy, (index(0),) * len(copy.shape))] = self._unindexed(element)

    def _unindexed(self, expr: Expr) -> Expr:
        done = self._done
        return rewrite(expr, lambda n: index(0) if n.dtype == INDEX else done.get(n, n), done)


def rounded_products(roots: Sequence[Expr]) -> set[Expr]:
    """Those that are used for more than additions."""
    used = (each for node in postorder(roots) if not is_addition(node) for each in node.operands)
    return set(filter(is_product, (*roots, *used)))


def mark_products(
    roots: Sequence[Expr], forms: Forms, rounded: Collection[Form] = ()
) -> tuple[Expr, ...]:
    """`roots` with one fusable product in each addition that has one of a form not `rounded`."""
    nodes, kept = postorder(roots), rounded_products(roots)
    fusable = {n for n in nodes if is_product(n) and n not in kept and forms.of(n) not in rounded}
    for node in nodes:
        if is_addition(node) and is_product(node.a) and is_product(node.b):
            if node.op == "-":  # equal products must cancel
                fusable -= {node.a, node.b}
            elif node.b in fusable:
                fusable.discard(node.a)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        operands = [done[operand] for operand in node.operands]
        done[node] = Fusable("*", *operands) if node in fusable else node.with_operands(operands)
    return tuple(done[root] for root in roots)
