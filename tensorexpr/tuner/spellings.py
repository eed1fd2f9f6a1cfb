"""How the release that wrote the first tuning logs built the same programs.

A log knows a computation by the digest of its expressions. Some of those are now built otherwise,
in ways that no scheduling choice depends on, and each rule here undoes one such change.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations
from typing import TypeAlias

from ..ir import dtypes
from ..ir.expr import Binary, Call, Cast, Const, Expr, Read, Select, cast, constant
from ..ir.node import postorder, rewrite
from ..tensor.compute import ComputeOp
from ..tensor.reduction import Reduce
from ..tensor.scalar import max_value, min_value
from ..tensor.tensor import Operation, Tensor

Bodies: TypeAlias = dict[Operation, Sequence[Expr]]
_Rule: TypeAlias = Callable[[Expr], Expr]


def spellings(ops: Sequence[Operation]) -> Iterator[Bodies]:
    """The bodies to put in place of today's: none at first, and then more and more.

    An expression does not say whether it was built by something that has changed: `te.max` has,
    and `tx.ops.max` has not. So each rule is tried both ways on each kind of stage.
    """
    kinds: dict[tuple[_Rule, str], list[ComputeOp]] = {}
    rules: list[_Rule] = [_finite_start, _single_literals, _square_as_power, _narrow_position]
    for op in (each for each in ops if isinstance(each, ComputeOp)):
        nodes = postorder(op.body)
        for rule in rules:
            if any(rule(node) is not node for node in nodes):
                kinds.setdefault((rule, op.tag), []).append(op)
    for chosen in chain.from_iterable(combinations(kinds, n) for n in range(len(kinds) + 1)):
        bodies: Bodies = {}
        for rule, tag in chosen:
            for op in kinds[rule, tag]:
                bodies[op] = [rewrite(value, rule) for value in bodies.get(op, op.body)]
        yield bodies


def _finite_start(node: Expr) -> Expr:
    match node:
        case Reduce(combined=[Binary("min" | "max")], identity=[Const(value)]) if math.isinf(value):
            return node.replace(identity=((max_value if value > 0 else min_value)(node.dtype),))
    return node


def _square_as_power(node: Expr) -> Expr:
    match node:
        case Binary("*", a, b) if a is b and dtypes.is_float(a.dtype):
            return Call(a.dtype, "pow", (a, constant(2, a.dtype)))
    return node


def _narrow_position(node: Expr) -> Expr:
    """An argmax gave the int32 that it counts in."""
    match node:
        case Cast("int64", Read(Tensor(op=op))) if op.tag == "comm_reduce" and op.num_outputs == 2:
            return node.value
    return node


def _single_literals(node: Expr) -> Expr:
    """Arithmetic on literals, axes and sizes was in float32."""
    if not (isinstance(node, Cast) and (node.value.dtype, node.dtype) == ("float64", "float32")):
        return node

    def doubles(part: Expr) -> list[Expr]:
        return [each for each in part.operands if each.dtype == "float64"]

    single: dict[Expr, Expr] = {}
    for part in postorder([node.value], operands=doubles):
        operands = [single.get(each, each) for each in part.operands]
        match part:
            case Const(value):
                single[part] = constant(value, "float32")
            case Cast():
                single[part] = cast(part.value, "float32")
            case Call(_, name):
                single[part] = Call("float32", name, tuple(operands))
            case Binary() | Select():
                single[part] = part.with_operands(operands)
            case _:
                return node
    return single[node.value]
