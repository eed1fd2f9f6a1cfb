"""From readers to what they read: each stage's adjoint, once all its uses are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import TypeAlias, TypeGuard

from ..ir.dtypes import is_float, working_type
from ..ir.errors import ArgumentError
from ..ir.expr import TRUE, Binary, Call, Const, Expr, ExternCall, Read, Select, cast, select
from ..ir.node import postorder, substitute
from ..schedule.schedule import upstream
from ..tensor.compute import ComputeOp
from ..tensor.shapeless import Loops
from ..tensor.tensor import Operation, Tensor
from . import recurrences, reductions
from .adjoints import Adjoint, Sum, Use, axes_of, box_around, loops_over
from .factors import is_product_of_reads
from .gathers import Checks, is_gather, with_shared_parts_staged
from .rules import NoDerivative, Share, shares_of_reads

Uses: TypeAlias = dict[Tensor, list[Use]]


class Sweep:
    """`prefix` leads the shape of every adjoint. A recurrence's own sweep may not scatter."""

    def __init__(self, prefix: Sequence[Expr], may_scatter: bool = True) -> None:
        self._prefix, self._may_scatter = prefix, may_scatter
        self._leading, self._checks = loops_over(axes_of(prefix)), Checks()

    def total(self, tensor: Tensor, uses: Sequence[Use]) -> Sum:
        return Sum(tensor, self._prefix, uses, self._may_scatter)

    def run(
        self,
        seeds: Sequence[tuple[Tensor, Adjoint]],
        wanted: Set[Tensor],
        leaves: Collection[Tensor] = (),
    ) -> Uses:
        """The uses of `wanted` behind `seeds`. It does not look behind `leaves`."""
        order = upstream((tensor.op for tensor, _ in seeds), {tensor.op for tensor in leaves})
        varying, passed = set(wanted), []
        for op in order:
            if not varying.isdisjoint(op.input_tensors):
                varying.update(op.outputs)
                passed.append(op)
        uses: Uses = defaultdict(list)
        for tensor, seed in seeds:
            uses[tensor].append(seed.as_use())
        for op in reversed(passed):
            if not any(uses[tensor] for tensor in op.outputs):
                continue
            try:
                for tensor, more in self._through(op, uses, varying).items():
                    uses[tensor] += more
            except NoDerivative as cause:
                raise ArgumentError(f"stage {op.name} has no derivative: {cause}") from None
        return defaultdict(list, {t: found for t, found in uses.items() if t in wanted})

    def _through(self, op: Operation, uses: Uses, varying: set[Tensor]) -> Uses:
        if op.state_placeholder:
            return self._through_recurrence(op, uses, varying)
        if not isinstance(op, ComputeOp):
            raise NoDerivative("its code is not a tensor expression")
        totals = ((each, self.total(each, uses[each]).adjoint()) for each in op.outputs)
        adjoints = [(tensor, adjoint) for tensor, adjoint in totals if adjoint]
        if op.surrogate is not None:
            define, *arguments = op.surrogate
            results, leaves = [define(*arguments)], [a for a in arguments if isinstance(a, Tensor)]
        elif not reductions.has_rule(op):
            results, leaves = list(reductions.step_by_step(op)), op.input_tensors
        elif adjoints and (found := self._through_warp(op, adjoints[0][1], varying)) is not None:
            return found
        else:
            found = defaultdict(list)
            for tensor, adjoint in adjoints:
                for source, use in self._reads(op, tensor, adjoint, varying):
                    found[source].append(use)
            return found
        seeds = [(results[tensor.value_index], adjoint) for tensor, adjoint in adjoints]
        return self.run(seeds, varying, leaves)

    def _through_warp(self, op: ComputeOp, adjoint: Adjoint, varying: set[Tensor]) -> Uses | None:
        """The pixels and the weights each get a copy of what is shared, to keep in their tiles."""
        pixels, weights = (
            with_shared_parts_staged(op, keeps_clamps) for keeps_clamps in (False, True)
        )
        if pixels is None or weights is None:
            return None
        inputs, parts = op.input_tensors, weights.parts
        found = self.run([(pixels.result, adjoint)], varying, [*inputs, *pixels.parts])
        uses = self.run([(weights.result, adjoint)], set(parts), [*inputs, *parts])
        seeds = [(part, own) for part in parts if (own := self.total(part, uses[part]).adjoint())]
        for tensor, more in self.run(seeds, varying, inputs).items():
            found[tensor] += more
        return found

    def _through_recurrence(self, op: Operation, uses: Uses, varying: set[Tensor]) -> Uses:
        """One sweep of a step gives the backward recurrence, and a second what leaves it."""
        steps, leaves = recurrences.one_step(op)
        results = [tensor for tensor in op.outputs if is_float(tensor.dtype)]
        inner, has_holes = Sweep(self._prefix, may_scatter=False), False

        def seeds(adjoints: Sequence[Tensor]) -> list[tuple[Tensor, Adjoint]]:
            pairs = zip(results, adjoints, strict=True)
            return [(steps[t.value_index], Adjoint.whole(each, has_holes)) for t, each in pairs]

        def sums(states: Sequence[Tensor]) -> list[Sum]:
            nonlocal has_holes
            own = inner.run(seeds(states), set(results), leaves)
            totals = [
                inner.total(each, own[each]).plus(self.total(each, uses[each])) for each in results
            ]
            if has_holes or all(total.is_dense() for total in totals):
                return totals
            has_holes = True
            return sums(states)

        adjoints = recurrences.backwards(op, results, self._prefix, sums)
        return self.run(seeds(adjoints), varying - set(op.outputs), leaves)

    def _reads(
        self, op: ComputeOp, tensor: Tensor, adjoint: Adjoint, varying: set[Tensor]
    ) -> Iterator[tuple[Tensor, Use]]:
        leading, ranges = list(self._leading), list(adjoint.box.values())[len(self._leading) :]
        axes: Loops = dict(zip((axis.var for axis in op.axis), ranges, strict=True))
        stored = _stored(op, tensor)
        for operand in reductions.operands(tensor, axes):
            loops, at = {**self._leading, **operand.loops}, [*leading, *operand.at]
            seed = adjoint.tensor(*at)
            guard = (*operand.guard, adjoint.supports(at))
            if adjoint.has_holes and (is_valid := self._checks.pass_for(operand.value)) is not TRUE:
                guard += (select(is_valid, TRUE, seed != 0),)
            share = seed if operand.slope is None else seed * operand.slope
            pending = [(operand.value, Share((*guard, *operand.tests), share))]
            # A test of each term would cost a matrix product most of its speed.
            is_product = op.reduction is not None and is_product_of_reads(operand.value)
            hole = seed if adjoint.has_holes and not is_product else None
            for root, start in pending:
                for read, (guard, value) in shares_of_reads(root, start, varying).items():
                    if any(ExternCall in each.symbols for each in (*guard, value, read)):
                        raise NoDerivative(
                            "its slope needs an extern call, which may not run twice"
                        )
                    source, value = read.producer, substitute(value, stored)
                    assert isinstance(source, Tensor)
                    use = Use(loops, [*leading, *read.indices], guard, value, hole)
                    if source.is_shapeless and (
                        (is_gather(read) and _only_moves(source.op))
                        or box_around([*self._prefix, *source.shape], [use])[1]
                    ):
                        pending.append((_inlined(source, read), Share(guard, value)))
                    else:
                        yield source, use


def _stored(op: ComputeOp, tensor: Tensor) -> Mapping[Expr, Expr]:
    """A slope such as that of exp can read the result, and leave it to a schedule to inline it."""
    body = op.body[tensor.value_index]
    is_costly = isinstance(body, Call) or (isinstance(body, Binary) and body.op == "/")
    is_exact = tensor.dtype == working_type(tensor.dtype)
    return {body: tensor(*op.axis)} if is_costly and is_exact and op.is_plain else {}


def _can_inline(op: Operation) -> TypeGuard[ComputeOp]:
    return isinstance(op, ComputeOp) and op.is_plain and op.surrogate is None


def _only_moves(op: Operation) -> bool:
    """Whether it is a boundary condition or the like, through which a scatter can go at once."""
    if not _can_inline(op):
        return False
    values = (node for node in postorder(op.body) if is_float(node.dtype))
    return all(isinstance(node, Read | Select | Const) for node in values)


def _inlined(vast: Tensor, read: Read) -> Expr:
    op = vast.op
    if not _can_inline(op):
        raise NoDerivative(
            f"its read {read} may be anywhere in {op.name}", "Use te.clamp on the index"
        )
    pairs = zip(op.axis, read.indices, strict=True)
    return substitute(op.body[0], {axis.var: cast(at, axis.dtype) for axis, at in pairs})
