"""The passes from a loop nest to what the C emitter takes, in order, with the reasons for it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from ..bounds.facts import Facts
from ..bounds.overflow import Side
from ..ir.expr import Var
from ..ir.memory import Buffer
from ..ir.stmt import Function, Stmt
from .batch_streams import batch_streams
from .divisions import use_plain_division
from .dot_products import form_dot_products
from .fit_vectors import fit_vectors
from .flatten import flatten
from .fold_lanes import fold_lanes, unroll_lane_reductions
from .fuse_products import fuse_products
from .hoist_divisions import hoist_divisions
from .join_tails import join_tails
from .limit_scalars import limit_scalars
from .overlap_streams import overlap_streams
from .partition import partition
from .place_buffers import place_buffers
from .prefetch import hoist_prefetches, thin_prefetches
from .promote import promote_accumulators
from .scalarize import Verdict, scalarize
from .share_taps import share_taps
from .share_terms import share_terms
from .simplify import simplify
from .unfuse import unfuse, unfuse_vectors
from .unroll import unroll
from .vectorize import vectorize

Trace = Callable[[str, Function], None]


@dataclass
class Context:
    """What the passes may ask, and what they have to report."""

    facts: Facts
    is_given: Callable[[Var], bool]
    vector_bytes: int
    scalarize: bool = True
    strict_fp: bool = False
    idle_sides: Collection[Side] = ()
    verdicts: dict[Buffer, Verdict] = field(default_factory=dict)


Pass = Callable[[Function, Context], Function]


def _on_body(change: Callable[[Stmt, Context], Stmt]) -> Pass:
    return lambda function, context: replace(function, body=change(function.body, context))


def _plain(change: Callable[[Stmt], Stmt]) -> Pass:
    return _on_body(lambda body, context: change(body))


def _scalarize(body: Stmt, context: Context) -> Stmt:
    if not context.scalarize:
        return body
    body, context.verdicts = scalarize(body)
    return promote_accumulators(body, context.facts)


PASSES: list[tuple[str, Pass]] = [
    # First, so that a fused loop over a dense array has no division left for later passes.
    ("flatten", _plain(flatten)),
    # While each vectorized loop is still whole.
    ("unfuse_vectors", _on_body(lambda body, c: unfuse_vectors(body, c.facts))),
    # Before partition, which then sees the vectors that the machine really has.
    ("fit_vectors", _on_body(lambda body, c: simplify(fit_vectors(body, c.vector_bytes), c.facts))),
    # Before partition too, since the rows that it makes may have padding at their ends.
    ("unfuse", _on_body(lambda body, c: unfuse(body, c.facts))),
    # Before unroll and vectorize, so that full tiles have constant bounds.
    ("partition", _on_body(lambda body, c: partition(body, c.facts, c.is_given))),
    ("unroll", _on_body(lambda body, c: simplify(unroll(unroll_lane_reductions(body)), c.facts))),
    # Once a padded term is a bare product, and before a uniform one is parted from its addition.
    ("fuse_products", _on_body(lambda body, c: body if c.strict_fp else fuse_products(body))),
    ("vectorize", _plain(vectorize)),
    ("join_tails", _plain(join_tails)),
    # Before any pass hides which elements the lanes of a vector come from.
    ("dot_products", _plain(form_dot_products)),
    # Once each loop has its last shape, and before loads are shared between taps.
    ("overlap_streams", _plain(overlap_streams)),
    ("thin_prefetches", _plain(thin_prefetches)),
    ("hoist_prefetches", _plain(hoist_prefetches)),
    ("share_taps", _on_body(lambda body, c: share_taps(body, c.vector_bytes))),
    # Once indices are constants, and while each version of a loop still has its own buffers.
    ("scalarize", _on_body(_scalarize)),
    # After scalarize, which turns the reads of partial sums into lanes. It reassociates.
    ("fold_lanes", _on_body(lambda body, c: body if c.strict_fp else fold_lanes(body))),
    ("batch_streams", _plain(batch_streams)),
    ("place_buffers", lambda function, context: place_buffers(function)),
    # Late, because no other pass knows these operators.
    ("plain_division", _on_body(lambda body, c: use_plain_division(body, c.facts))),
    ("hoist_divisions", _plain(hoist_divisions)),
    ("share_terms", _plain(share_terms)),
    ("limit_scalars", lambda function, context: limit_scalars(function, context.idle_sides)),
]


def run_passes(function: Function, context: Context, trace: Trace | None = None) -> Function:
    for name, run in PASSES:
        function = run(function, context)
        if trace is not None:
            trace(name, function)
    return function
