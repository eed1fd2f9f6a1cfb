"""The buffer of each tensor, and where in it an element is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..bounds.infer.region import BufferLayout
from ..bounds.inference import Bounds
from ..bounds.scan.scanning import Context
from ..bounds.sets.operations import Set
from ..ir.arith.inequalities import in_shape
from ..ir.arith.polynomial import simplify_node
from ..ir.expr import Expr, Read, constant, select
from ..ir.memory import Buffer, Load
from ..ir.node import rewrite
from ..ir.stmt import Stmt, when
from ..schedule.frozen.stage import LoweredStage
from ..tensor.compute import PlaceholderOp
from ..tensor.constant import has_seven_bits
from ..tensor.tensor import Tensor


class Storage:
    def __init__(self, bounds: Bounds) -> None:
        self._bounds, self._schedule = bounds, bounds.schedule
        self._buffers: dict[Tensor, Buffer] = {}

    def _layout(self, tensor: Tensor) -> BufferLayout | None:
        stage = self._schedule.stage_of.get(tensor)
        return None if stage is None else self._bounds[stage].layout

    def buffer(self, tensor: Tensor) -> Buffer:
        tensor = self._schedule.holder(tensor)
        if tensor not in self._buffers:
            layout = self._layout(tensor)
            shape = self._schedule.shape(tensor)
            if layout is not None:  # a scan's states may have more dimensions than its points
                shape = (*layout.shape, *shape[len(self._schedule.stage_of[tensor].point) :])
            if packing := tensor.op.packing if isinstance(tensor.op, PlaceholderOp) else None:
                packing = packing._replace(extents=tuple(map(self._schedule.size, packing.extents)))
            self._buffers[tensor] = Buffer(
                tensor.name,
                tensor.dtype,
                shape,
                packing=packing,
                has_seven_bits=has_seven_bits(tensor),
            )
        return self._buffers[tensor]

    def replace(self, buffers: Mapping[Buffer, Buffer]) -> None:
        self._buffers = {tensor: buffers.get(old, old) for tensor, old in self._buffers.items()}

    def indices(self, tensor: Tensor, element: Sequence[Expr]) -> tuple[Expr, ...]:
        """Where `element` is in the tensor's buffer."""
        tensor = self._schedule.holder(tensor)
        if (layout := self._layout(tensor)) is None:
            return tuple(element)
        point = self._schedule.stage_of[tensor].point
        done: dict[Expr, Expr] = dict(zip(point, element, strict=False))
        own = (rewrite(self.control(position), simplify_node, done) for position in layout.indices)
        return (*own, *element[len(point) :])

    def cells(self, stage: LoweredStage, coordinates: dict[Expr, Expr]) -> list[Load]:
        """Where each value of the stage's element at `coordinates` is."""
        element = self.values(stage.point, coordinates)
        tensors = (*stage.tensors, *stage.marks)
        return [Load(self.buffer(tensor), self.indices(tensor, element)) for tensor in tensors]

    def values(self, exprs: Sequence[Expr], coordinates: dict[Expr, Expr]) -> list[Expr]:
        """Parts of a stage's body, in terms of its loops and of buffers."""
        done = {var: self.control(value) for var, value in coordinates.items()}
        return [rewrite(expr, self._load, done) for expr in exprs]

    def control(self, expr: Expr) -> Expr:
        """A bound or an origin. It may be evaluated where the stage would not read its tensors."""

        def load_if_there(node: Expr) -> Expr:
            if isinstance(node, Read) and isinstance(tensor := node.producer, Tensor):
                exists = in_shape(node.indices, self._schedule.shape(tensor))
                return select(exists, self._load(node), constant(0, node.dtype))
            return node

        return rewrite(expr, load_if_there) if self._bounds.space.is_data(expr) else expr

    def guarded(self, points: Set, statement: Stmt, context: Context) -> Stmt:
        """`statement` at `points` alone."""
        return when(self.control(context.guard(points)), statement)

    def _load(self, node: Expr) -> Expr:
        if isinstance(node, Read) and isinstance(tensor := node.producer, Tensor):
            return Load(self.buffer(tensor), self.indices(tensor, node.indices))
        return simplify_node(node)
