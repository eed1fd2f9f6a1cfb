"""Stages that read at indices from data, such as a warp."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ..ir.dtypes import is_float
from ..ir.expr import TRUE, Binary, Cast, Expr, ExternCall, Read, mentions, select
from ..ir.guards import evaluation_guards
from ..ir.node import postorder
from ..tensor.axis import INFERRED
from ..tensor.compute import ComputeOp
from ..tensor.extents import known
from ..tensor.rewiring import plain_producers
from ..tensor.tensor import Operation, Tensor
from .rules import holds


def is_gather(node: Expr) -> bool:
    return isinstance(node, Read) and any(Read in at.symbols for at in node.indices)


class Checks:
    """Where values can be worked out without an index error. Nobody needs the others."""

    def __init__(self) -> None:
        self._stages: dict[Operation, Tensor | None] = {}

    def pass_for(self, value: Expr) -> Expr:
        """It follows reads into elementwise stages, whose checks wait for their readers."""
        tests = []
        for node, guard in evaluation_guards([value]).items():
            if isinstance(node, Read) and isinstance(source := node.producer, Tensor):
                pairs = zip(node.indices, source.shape, strict=True)
                loaded = ((at, n) for at, n in pairs if Read in at.symbols and n is not INFERRED)
                own = [(0 <= at) & (at < n) for at, n in loaded]
                if (passed := self._stage(source.op)) is not None:
                    own.append(passed(*node.indices))
                tests += [select(guard, holds(own), TRUE)] if own else []
        return holds(tests)

    def _stage(self, root: Operation) -> Tensor | None:
        for op in postorder([root], self._stages, plain_producers):
            self._stages[op] = None
            if isinstance(op, ComputeOp) and op.is_plain:
                if (passed := self.pass_for(op.body[0])) is not TRUE:
                    self._stages[op] = ComputeOp(f"{op.name}.valid", op.axis, [passed]).output(0)
        return self._stages[root]


class Staged(NamedTuple):
    """A stage's `result`, from `parts` that it reads in the place of their expressions."""

    result: Tensor
    parts: list[Tensor]


def with_shared_parts_staged(op: ComputeOp, keeps_clamps: bool) -> Staged | None:
    """None if it has no gather, or nothing to share.

    All the channels of a pixel share its indices and weights. With those in stages of their own,
    the scatter reads them, and each weight's adjoint is one sum over the channels. With
    `keeps_clamps` the integer arithmetic of an index stays, and so still proves its read.
    """
    nodes = postorder(op.body)
    if not (op.is_plain and any(map(is_gather, nodes))) or ExternCall in op.body[0].symbols:
        return None
    long = [axis for axis in op.axis if not axis.bounds or known(axis.bounds[1]) != 1]
    guards = evaluation_guards(op.body)

    def is_shared(node: Expr) -> bool:
        value = node
        while not keeps_clamps and isinstance(value, Binary) and value.op in ("min", "max"):
            value = value.a
        value = value.value if isinstance(value, Cast) else value
        is_computed = is_float(value.dtype) and not isinstance(value, Read) and Read in node.symbols
        is_invariant = not all(mentions(node, axis.var) for axis in long)
        return is_computed and is_invariant and guards[node] is TRUE and node is not op.body[0]

    outer = postorder(op.body, operands=lambda node: () if is_shared(node) else node.operands)
    users = Counter(operand for node in nodes for operand in set(node.operands))
    shared = {node for node in (*outer, *(n for n in nodes if users[n] > 1)) if is_shared(node)}
    done, parts = dict[Expr, Expr](), []
    for node in nodes if shared else ():
        done[node] = node.with_operands([done[each] for each in node.operands])
        if node in shared:
            axes = [axis for axis in op.axis if mentions(node, axis.var)]
            parts.append(ComputeOp(f"{op.name}.shared", axes, [done[node]]).output(0))
            done[node] = parts[-1](*axes)
    return Staged(op.with_body([done[op.body[0]]]).output(0), parts) if parts else None
