"""Expressions evaluated at many points at once, and lazily.

Each point is a lane. A forward pass computes every node in every lane, and marks the lanes that
rest on something not at hand: an element not computed yet or out of range, or a call not made yet.
If a result is marked, a backward pass follows the branches taken to the marks that matter, and
asks for just those. The two alternate until no result is marked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..ir.arrays import numpy_type
from ..ir.errors import ArgumentError, OutOfRangeError
from ..ir.expr import Binary, Call, Cast, Const, Expr, ExternCall, Not, Read, Select, Text, Var
from ..ir.memory import Address, Buffer, Load
from ..ir.node import postorder
from .calls import call_in_lanes
from .operators import BINARY, Array, converted, math_function
from .points import flatten
from .stores import DenseStore, ElementStore
from .widening import widen

T = TypeVar("T")
Demands: TypeAlias = Mapping[Any, Array | None]
"""For each tensor, the row-major positions of the elements to compute; None for all."""
Task: TypeAlias = Generator[Demands, None, T]
"""A computation that pauses until its demands are met."""

EVERY_LANE: Array = np.asarray(True)
_BATCH_LANES, _LIVE_VALUES = 1 << 16, 1 << 23


@dataclass(frozen=True)
class Scope:
    """What the names in a stage's expressions stand for."""

    stage: str
    store_of: Callable[[Any], ElementStore]
    variables: Mapping[Var, Array]
    buffers: Mapping[Buffer, Array] = field(default_factory=dict)
    origins: Mapping[Any, Sequence[int]] = field(default_factory=dict)
    """For each tensor without a shape, the indices of its store's first element."""

    def binding(self, variables: Mapping[Var, Array]) -> Scope:
        return replace(self, variables={**self.variables, **variables})


class ExprProgram:
    """Yields `values` in their own dtypes, then `indices` as exact integers."""

    def __init__(
        self, values: Sequence[Expr] = (), indices: Sequence[Expr] = (), data: Container[Expr] = ()
    ) -> None:
        self._roots = widen(values, indices, data)
        self._nodes = postorder(self._roots)
        self.lane_limit = min(_BATCH_LANES, max(1, _LIVE_VALUES // (len(self._nodes) + 1)))
        """How many lanes to evaluate at once, for memory to stay bounded."""

    def run(
        self, scope: Scope, shape: tuple[int, ...] = (), active: Array = EVERY_LANE
    ) -> Task[list[Array]]:
        """The results broadcast to `shape`, and mean something only in the `active` lanes."""
        lanes = _Lanes(scope, shape)
        nodes = self._nodes
        while True:
            lanes.compute(nodes)
            needed = {
                root: active & lanes.marks[root] for root in self._roots if root in lanes.marks
            }
            if not any(mask.any() for mask in needed.values()):
                return [lanes.values[root] for root in self._roots]
            nodes = [node for node in nodes if node in lanes.marks]
            yield lanes.pursue(nodes, needed)


def _union(masks: Sequence[Array | None]) -> Array | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


class _Lanes:
    def __init__(self, scope: Scope, shape: tuple[int, ...]) -> None:
        self._scope, self._shape = scope, shape
        self.values: dict[Expr, Array] = {}
        self.marks: dict[Expr, Array] = {}
        self._calls: dict[Expr, tuple[Array, Array]] = {}

    def compute(self, nodes: Sequence[Expr]) -> None:
        """The forward pass."""
        with np.errstate(all="ignore"):
            for node in nodes:
                operands = [self.values[operand] for operand in node.operands]
                marks = [self.marks.get(operand) for operand in node.operands]
                match node:
                    case Read() | Load():
                        value, absent = self._gather(node)
                        marks.append(absent)
                    case ExternCall():
                        value, absent = self._call_state(node)
                        marks.append(absent)
                    case Select():
                        value = np.where(*operands)
                        marks[1] = None if marks[1] is None else marks[1] & operands[0]
                        marks[2] = None if marks[2] is None else marks[2] & ~operands[0]
                    case _:
                        value = self._apply(node, operands)
                self.values[node] = np.asarray(value)
                mark = _union(marks)
                if mark is not None and mark.any():
                    self.marks[node] = mark
                else:
                    self.marks.pop(node, None)

    def _apply(self, node: Expr, operands: list[Array]) -> Any:
        match node:
            case Binary(op):
                return BINARY[op](*operands)
            case Cast(dtype):
                return converted(operands[0], dtype)
            case Const(value, dtype):
                return np.asarray(value, numpy_type(dtype))
            case Var(name):
                if node not in self._scope.variables:
                    raise ArgumentError(
                        f"stage {self._scope.stage}: {name} has no value. If it is a variable, "
                        "give it one in inputs. If it is a reduce axis, reduce over it."
                    )
                return self._scope.variables[node]
            case Not():
                return np.logical_not(operands[0])
            case Call(dtype, name):
                return math_function(name, dtype, operands)
            case Address(buffer):
                memory = self._memory(buffer)
                return memory.ctypes.data + operands[0] * memory.itemsize
            case Text():
                return 0  # a call takes the text from the node
        raise ArgumentError(
            f"stage {self._scope.stage}: evaluate cannot run {node}. Use scalar expressions."
        )

    def _memory(self, buffer: Buffer) -> Array:
        if buffer not in self._scope.buffers:
            raise ArgumentError(
                f"stage {self._scope.stage}: buffer {buffer.name} belongs to another stage. "
                "Use the buffers that are passed to the extern's own function."
            )
        return self._scope.buffers[buffer]

    def _store(self, node: Read | Load) -> ElementStore:
        if isinstance(node, Read):
            return self._scope.store_of(node.producer)
        memory = self._memory(node.buffer)
        flat = len(node.indices) != memory.ndim
        return DenseStore(memory.reshape(-1) if flat else memory, complete=True)

    def _indices(self, node: Read | Load) -> list[Array]:
        indices = [self.values[each] for each in node.indices]
        if isinstance(node, Read) and (origin := self._scope.origins.get(node.producer)):
            return [np.asarray(at - first) for at, first in zip(indices, origin, strict=True)]
        return indices

    def _gather(self, node: Read | Load) -> tuple[Array, Array | None]:
        store, indices = self._store(node), self._indices(node)
        if 0 in store.shape:
            return np.zeros((), numpy_type(node.dtype)), EVERY_LANE
        outside = _outside(indices, store.shape)
        if outside is not None:
            indices = [np.clip(i, 0, n - 1) for i, n in zip(indices, store.shape, strict=True)]
        values, absent = store.get(indices)
        return values, _union([outside, absent])

    def _call_state(self, node: Expr) -> tuple[Array, Array]:
        """A call's results, and the lanes in which it has not been made."""
        if node not in self._calls:
            results = np.zeros(self._shape, numpy_type(node.dtype))
            self._calls[node] = results, np.ones(self._shape, bool)
        return self._calls[node]

    def pursue(self, marked: Sequence[Expr], needed: dict[Expr, Array]) -> Demands:
        """The backward pass. Makes the calls that are due, and lists the elements that are."""
        wanted: dict[Any, list[Array]] = defaultdict(list)
        for node in reversed(marked):
            if node not in needed:
                continue
            mask = needed.pop(node) & self.marks[node]
            if not mask.any():
                continue
            shares = [mask] * len(node.operands)
            if isinstance(node, Select):
                decided, taken = self._settled(mask, [node.condition]), self.values[node.condition]
                shares = [mask, decided & taken, decided & ~taken]
            elif isinstance(node, Read | Load):
                if (ready := self._settled(mask, node.operands)).any():
                    positions = self._positions(node, ready)
                    assert isinstance(node, Read), "a buffer lacks no element in range"
                    wanted[node.producer].append(positions)
            elif isinstance(node, ExternCall):
                results, waiting = self._call_state(node)
                ready = self._settled(mask, node.operands) & waiting
                call_in_lanes(
                    node, self._scope.stage, self.values, self._scope.buffers, ready, results
                )
                waiting &= ~ready
            for operand, share in zip(node.operands, shares, strict=True):
                if operand in self.marks:
                    needed[operand] = needed[operand] | share if operand in needed else share
        return {tensor: np.concatenate(parts) for tensor, parts in wanted.items()}

    def _settled(self, mask: Array, nodes: Sequence[Expr]) -> Array:
        """The lanes of `mask` in which all of `nodes` are known."""
        unknown = _union([self.marks.get(node) for node in nodes])
        return np.asarray(mask if unknown is None else mask & ~unknown)

    def _positions(self, node: Read | Load, mask: Array) -> Array:
        """Where `node` reads in the lanes of `mask`, which must be in range."""
        shape = self._store(node).shape
        mask, *indices = np.broadcast_arrays(mask, *self._indices(node))
        indices = [index[mask] for index in indices]
        outside = _outside(indices, shape)
        if outside is not None:
            name = node.producer.name if isinstance(node, Read) else node.buffer.name
            element = [int(index[outside.argmax()]) for index in indices]
            raise OutOfRangeError(
                f"stage {self._scope.stage} reads {name}{element}, outside its shape {shape}. "
                "Guard the read with te.if_then_else, or clamp the index."
            )
        return flatten(indices, shape).reshape(-1)


def _outside(indices: Sequence[Array], shape: Sequence[int]) -> Array | None:
    # Seen as unsigned, a negative index is a very large one.
    masks = [index.view(np.uint64) >= n for index, n in zip(indices, shape, strict=True)]
    return _union([mask for mask in masks if mask.any()])
