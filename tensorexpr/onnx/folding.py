"""The values of tensors that no input's data affect: shapes, axes and pads, in terms of sizes.

Every node becomes a stage. Only when a converter asks for a value are the stages behind it
inlined, element by element, so those that nobody asks about stay expressions of their indices.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ..ir import dtypes
from ..ir.arith.intervals import Intervals
from ..ir.arith.polynomial import normalize
from ..ir.combiner import Step
from ..ir.errors import ArgumentError
from ..ir.exact import folded
from ..ir.expr import (
    FALSE,
    TRUE,
    Binary,
    Cast,
    Const,
    Expr,
    Read,
    cast,
    constant,
    lift,
    select,
    variables,
)
from ..ir.node import postorder, rewrite
from ..reference import evaluate
from ..tensor.compute import ComputeOp, PlaceholderOp, compute
from ..tensor.constant import ConstantOp
from ..tensor.exact_terms import ExactTerms
from ..tensor.extents import constant_shape, known
from ..tensor.reduction import Reduce, Scatter
from ..tensor.tensor import Tensor, tensors_read
from .values import Array

_MAX_POINTS = 128
"""A larger tensor is no shape, and is not worked out element by element."""

_Point = tuple[int, ...]


class Folder:
    def __init__(self) -> None:
        self._inputs: dict[Tensor, frozenset[Tensor]] = {}
        self._elements: dict[Tensor, dict[_Point, Expr] | None] = {}
        self._terms = ExactTerms()

    def inputs_of(self, tensor: Tensor) -> frozenset[Tensor]:
        """The placeholders on whose data it depends."""
        for each in postorder([tensor], self._inputs, lambda t: t.op.input_tensors):
            op = each.op
            found = frozenset([each] if type(op) is PlaceholderOp else ())
            found = found.union(*(self._inputs[read] for read in op.input_tensors))
            self._inputs[each] = found.difference(op.state_placeholder)
        return self._inputs[tensor]

    def elements(self, tensor: Tensor) -> list[Expr] | None:
        """In row-major order, if each is a constant or an expression of sizes."""
        if (inlined := self._inlined(tensor)) is not None:
            return inlined
        array = self._evaluated(tensor)
        return None if array is None else [_literal(x, tensor.dtype) for x in array.flat]

    def array(self, tensor: Tensor) -> Array | None:
        """Its value, if that depends on no size either."""
        if isinstance(tensor.op, ConstantOp) or (inlined := self._inlined(tensor)) is None:
            return self._evaluated(tensor)
        numbers = [each.value for each in inlined if isinstance(each, Const)]
        if len(numbers) < len(inlined):
            return None
        return np.array(numbers, tensor.dtype).reshape(constant_shape(tensor))

    def simplified(self, value: Expr) -> Expr:
        """An expression of sizes in normal form, with all that their signs decide worked out."""
        if isinstance(value, Const):
            return value
        if not variables(value):
            value = folded(value, {})
            if isinstance(value, Const):
                return value
            return _literal(evaluate(compute((), lambda: value))[0][()], value.dtype)
        terms = self._terms
        exact = terms.index(value) if value.dtype in ("int32", "int64") else terms.value(value)
        sizes = Intervals(dict.fromkeys(terms.originals, (0, dtypes.integer_range("int32")[1])))
        exact = rewrite(exact, lambda node: _decided(folded(node, {}), sizes))
        exact = normalize(exact) if exact.dtype == dtypes.INDEX else exact
        return cast(terms.restore(exact), value.dtype)

    def _evaluated(self, tensor: Tensor) -> Array | None:
        if isinstance(tensor.op, ConstantOp):
            return tensor.op.value
        if not self.inputs_of(tensor):
            with suppress(ArgumentError):  # it needs a size
                return evaluate(tensor)[0]
        return None

    def _inlined(self, tensor: Tensor) -> list[Expr] | None:
        if self.inputs_of(tensor):
            return None
        for each in postorder([tensor], self._elements, lambda t: t.op.input_tensors):
            self._elements[each] = self._unrolled(each)
        found = self._elements[tensor]
        return None if found is None else list(found.values())

    def _unrolled(self, tensor: Tensor) -> dict[_Point, Expr] | None:
        op, points = tensor.op, _points([lift(0)] * tensor.ndim, tensor.shape)
        if points is not None and isinstance(op, ConstantOp):
            return {point: _literal(op.value[point], tensor.dtype) for point in points}
        if points is None or not isinstance(op, ComputeOp) or op.state_placeholder:
            return None
        elements = {}
        for point in points:
            at: dict[Expr, Expr] = {
                axis.var: constant(i, axis.var.dtype)
                for axis, i in zip(op.axis, point, strict=True)
            }
            body = op.body[tensor.value_index]
            value = self._reduced(body, at) if isinstance(body, Reduce) else self._at(body, at)
            if value is None or tensors_read([value]):
                return None
            elements[point] = self.simplified(value)
        return elements

    def _reduced(self, body: Reduce, at: dict[Expr, Expr]) -> Expr | None:
        points = _points(body.starts, body.stops)
        if points is None or isinstance(body, Scatter):
            return None
        step = Step(body.accumulators, body.terms, body.combined)
        start = zip(body.init or body.identity, body.accumulators, strict=True)
        totals = [cast(self._at(value, at), accumulator.dtype) for value, accumulator in start]
        for point in points:
            inner = at | {axis.var: lift(i) for axis, i in zip(body.axis, point, strict=True)}
            after = step.applied(totals, [self._at(term, inner) for term in body.source])
            condition = self._at(body.condition, inner)
            totals = [select(condition, *pair) for pair in zip(after, totals, strict=True)]
        return cast(totals[body.value_index], body.dtype)

    def _at(self, body: Expr, at: dict[Expr, Expr]) -> Expr:
        return rewrite(body, self._read_through, dict(at))

    def _read_through(self, node: Expr) -> Expr:
        match node:
            case Cast("int32", Cast("int64", size)) if size.dtype == "int32":
                return size
            case Read(Tensor() as tensor, indices):
                point = tuple(-1 if (i := known(each)) is None else i for each in indices)
                if isinstance(tensor.op, ConstantOp):
                    value = tensor.op.value
                    if all(0 <= i < n for i, n in zip(point, value.shape, strict=True)):
                        return _literal(value[point], tensor.dtype)
                return (self._elements[tensor] or {}).get(point, node)
        return folded(node, {})


def _literal(number: np.generic | Array, dtype: str) -> Expr:
    return Const(number.item(), dtype)


def _points(starts: Sequence[Expr], stops: Sequence[Expr]) -> Iterator[_Point] | None:
    ranges = []
    for start, stop in zip(map(known, starts), map(known, stops), strict=True):
        if start is None or stop is None or stop - start > _MAX_POINTS:
            return None
        ranges.append(range(start, stop))
    return itertools.product(*ranges) if math.prod(map(len, ranges)) <= _MAX_POINTS else None


def _decided(node: Expr, sizes: Intervals) -> Expr:
    """A comparison, minimum or maximum that comes out the same at all sizes."""
    if not isinstance(node, Binary) or node.a.dtype != dtypes.INDEX:
        return node
    a, b = node.a, node.b

    def is_below(low: Expr, high: Expr) -> bool:
        return sizes.never_exceeds(normalize(low + 1), high)

    match node.op:
        case "min" | "max":
            for low, high in ((a, b), (b, a)):
                if sizes.never_exceeds(low, high):
                    return low if node.op == "min" else high
        case "<":
            return TRUE if is_below(a, b) else FALSE if sizes.never_exceeds(b, a) else node
        case "<=":
            return TRUE if sizes.never_exceeds(a, b) else FALSE if is_below(b, a) else node
        case "==" | "!=" if a is b or is_below(a, b) or is_below(b, a):
            return lift((a is b) == (node.op == "=="))
    return node
