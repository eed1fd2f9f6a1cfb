"""The statements that compute one element of a stage: its first value, and a reduction's step."""

from __future__ import annotations

from ..bounds.scan.loop_domains import LoopDomain
from ..ir.expr import cast
from ..ir.node import postorder
from ..ir.stmt import NOTHING, Stmt, block, when
from ..passes.bindings import assign, bind
from ..schedule.frozen.stage import LoweredStage
from .storage import Storage
from .sums import Accumulators


def first_value(
    storage: Storage, stage: LoweredStage, domain: LoopDomain, sums: Accumulators
) -> Stmt:
    if not stage.body:
        return NOTHING
    values = stage.body if stage.reduction is None else stage.reduction.start_values
    stored = storage.values(values, domain.coordinates)
    return assign(sums.cells(domain), stored, stage.source.streams and stage.reduction is None)


def step(storage: Storage, stage: LoweredStage, domain: LoopDomain, sums: Accumulators) -> Stmt:
    if stage.reduction is None:
        return NOTHING
    reduction = stage.reduction.widened()
    count = len(reduction.source)
    condition, *parts = storage.values(
        [reduction.condition, *reduction.source, *reduction.combined], domain.coordinates
    )
    terms, combined = parts[:count], parts[count:]
    lets: list[Stmt] = []
    if any(node.impure for node in postorder(terms)):  # the reducer may use a term lazily
        terms = [bind("term", term, lets) for term in terms]
    cells = sums.cells(domain)
    so_far = [cast(c, v.dtype) for c, v in zip(cells, reduction.accumulators, strict=True)]
    values = reduction.replace(combined=tuple(combined)).step(so_far, terms)
    return when(condition, block([*lets, assign(cells, values)]))
