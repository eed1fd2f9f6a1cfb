"""Marks the products of a plan that an FMA may swallow, before any stage is inlined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..ir.expr import Expr, Producer, Read, map_branches
from ..ir.fma import Forms, Fusable, is_product, mark_products, rounded_products
from ..ir.node import postorder
from ..tensor.reduction import Reduce

if TYPE_CHECKING:
    from .plan import Step


def mark_plan(steps: Sequence[Step]) -> None:
    """A product stays rounded everywhere if some stage stores it, compares it or the like."""
    forms = Forms()
    for step in steps:
        match step.body:
            case [Read() as element]:
                forms.note_copy(step.tensors[0], element)
    rounded = {forms.of(product) for step in steps for product in rounded_products(step.body)}
    for step in steps:
        step.body = mark_products(step.body, forms, rounded)
    _mark_terms(steps)


def _mark_terms(steps: Sequence[Step]) -> None:
    """A sum swallows a term that nothing else sees, even one from an inlined stage."""
    reads: Counter[Producer] = Counter()
    for step in steps:
        used = (*step.body, *(each for node in postorder(step.body) for each in node.operands))
        reads.update(each.producer for each in used if isinstance(each, Read))
    private: dict[Producer, Step] = {
        step.tensors[0]: step for step in steps if step.is_inlined and reads[step.tensors[0]] == 1
    }
    terms: set[Step] = set()

    def marked(term: Expr) -> Expr:
        if isinstance(term, Read) and term.producer in private:
            terms.add(private[term.producer])
        return Fusable("*", *term.operands) if is_product(term) else term

    def with_terms(value: Reduce) -> Expr:
        sums = value.sum_types
        source = (map_branches(t, marked) if at in sums else t for at, t in enumerate(value.source))
        return value.replace(source=tuple(source))

    for step in reversed(steps):
        if step in terms:
            step.body = (map_branches(step.body[0], marked),)
        elif step.reduction is not None:
            step.body = tuple(with_terms(each) for each in step.body if isinstance(each, Reduce))
