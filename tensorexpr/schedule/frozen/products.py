"""Marks the products of a schedule that an FMA may swallow, before any stage is inlined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...ir.expr import Expr, Producer, Read, map_branches
from ...ir.fma import Forms, Fusable, is_product, mark_products, rounded_products
from ...ir.node import postorder
from ...tensor.reduction import Reduce

if TYPE_CHECKING:
    from .stage import LoweredStage


def mark_stages(stages: Sequence[LoweredStage]) -> None:
    """A product stays rounded everywhere if some stage stores it, compares it or the like."""
    forms = Forms()
    for stage in stages:
        match stage.body:
            case [Read() as element]:
                forms.note_copy(stage.tensors[0], element)
    rounded = {forms.of(product) for stage in stages for product in rounded_products(stage.body)}
    for stage in stages:
        stage.body = mark_products(stage.body, forms, rounded)
    _mark_terms(stages)


def _mark_terms(stages: Sequence[LoweredStage]) -> None:
    """A sum swallows a term that nothing else sees, even one from an inlined stage."""
    reads: Counter[Producer] = Counter()
    for stage in stages:
        used = (*stage.body, *(each for node in postorder(stage.body) for each in node.operands))
        reads.update(each.producer for each in used if isinstance(each, Read))
    private: dict[Producer, LoweredStage] = {
        stage.tensors[0]: stage
        for stage in stages
        if stage.is_inlined and reads[stage.tensors[0]] == 1
    }
    terms: set[LoweredStage] = set()

    def marked(term: Expr) -> Expr:
        if isinstance(term, Read) and term.producer in private:
            terms.add(private[term.producer])
        return Fusable("*", *term.operands) if is_product(term) else term

    def with_terms(value: Reduce) -> Expr:
        sums = value.sum_types
        source = (map_branches(t, marked) if at in sums else t for at, t in enumerate(value.source))
        return value.replace(source=tuple(source))

    for stage in reversed(stages):
        if stage in terms:
            stage.body = (map_branches(stage.body[0], marked),)
        elif stage.reduction is not None:
            stage.body = tuple(with_terms(each) for each in stage.body if isinstance(each, Reduce))
