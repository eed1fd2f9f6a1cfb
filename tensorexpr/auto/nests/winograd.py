"""Where Winograd's convolution pays, and the loops of the stages that it adds."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...datatiling.convolution import TAPS, Convolution, NoConvolutionError, recognize_convolution
from ...datatiling.register_tiles import register_tile, tile_cycles
from ...datatiling.winograd import POINTS, WinogradStages, winograd
from ...ir.expr import Const
from ...ir.memory import line_length
from ...schedule.schedule import upstream
from ...schedule.stage import Stage
from ...tensor.axis import IterVar
from ...tensor.constant import ConstantOp
from ...tensor.tensor import Tensor
from ..choices import Choices
from ..estimates.graph import Graph
from ..estimates.node import StageNode
from ..machine import L1_WAY_BYTES, WORTH_THREADS, Machine
from ..rounding import ceil_div
from .loops import compute_op, reorder

_DEEPEST = {2: 2048, 4: 512}
"""Equal channels round alike, so the error can grow with the depth, and not with its root."""
_TRANSFORMING = 3.0
"""The cycles for each point and vector of channels, of the image or of the result."""
_MIN_GAIN = 1.1
_MIN_TILES = 24
"""In a strip, which makes one pass over the filters."""
_DEPTH_AT_A_TIME = 64
_WINDOWS_SEEN = 4096


class _Sizes(NamedTuple):
    images: int
    height: int
    width: int
    depth: int
    outputs: int

    @classmethod
    def of(cls, graph: Graph, conv: Convolution) -> _Sizes:
        images = math.prod(graph.estimate(conv.extent(axis)) for axis in conv.batch)
        axes = *conv.pixels, conv.depth, conv.output
        return cls(images, *(graph.estimate(conv.extent(axis)) for axis in axes))


def winograd_plan(
    graph: Graph, node: StageNode, machine: Machine, choices: Choices
) -> WinogradPlan | None:
    """If the node is a convolution with a constant filter, and the cost model expects a gain."""
    if node.reducer is None or node.scan or node.op.num_outputs > 1 or node.depth < TAPS**2:
        return None
    try:
        conv = recognize_convolution(node.reducer.op)
    except NoConvolutionError:
        return None
    assert isinstance(conv.filter.producer, Tensor)
    if conv.output is not conv.op.axis[-1] or conv.image.indices[-1] is not conv.depth.var:
        return None
    sizes, lanes = _Sizes.of(graph, conv), machine.lanes(4)
    if sizes.depth < lanes or not graph.is_weight(conv.filter.producer):
        return None
    if _is_masked(conv.filter.producer):
        return None
    tiles = (tile for tile in POINTS if sizes.depth <= _DEEPEST[tile])
    plans = {tile: WinogradPlan(graph, node, conv, machine, tile) for tile in tiles}
    across = ceil_div(sizes.outputs, lanes)
    block = register_tile(machine.target.registers - 1, sizes.width, across)
    direct = tile_cycles(sizes.width, across, *block) * sizes.images * sizes.height * node.depth
    costs = {tile: plan.cost * _MIN_GAIN for tile, plan in plans.items()}
    costs[0] = machine.overlapped(direct, node.depth * sizes.outputs * 4)
    best = min(costs, key=costs.__getitem__)
    return plans.get(choices.pick(node.number, "winograd", best, costs))


def _is_masked(filter: Tensor) -> bool:
    """Whether its first windows share a tap of 0.

    A pixel that only such taps meet shows in no output, yet its rounding would spread over a tile.
    """
    for value in (op.value for op in upstream([filter.op]) if isinstance(op, ConstantOp)):
        for at in (at for at in range(value.ndim) if value.shape[at : at + 2] == (TAPS, TAPS)):
            windows = np.moveaxis(value, (at, at + 1), (-2, -1)).flat[: _WINDOWS_SEEN * TAPS**2]
            if not windows.reshape(-1, TAPS**2).any(axis=0).all():
                return True
    return False


class WinogradPlan:
    """Goes through the image in strips of tiles, and through each strip once for each panel."""

    def __init__(
        self, graph: Graph, node: StageNode, conv: Convolution, machine: Machine, tile: int
    ) -> None:
        self._graph, self._node, self._conv, self._tile = graph, node, conv, tile
        sizes, lanes, points = _Sizes.of(graph, conv), machine.lanes(4), (tile + TAPS - 1) ** 2
        down, across = ceil_div(sizes.height, tile), ceil_div(sizes.width, tile)
        filter_bytes = points * sizes.depth * sizes.outputs * 4
        wanted = max(_MIN_TILES, sizes.outputs // 4)
        self._height = ceil_div(down, max(down // ceil_div(wanted, across), 1))
        strips = sizes.images * ceil_div(down, self._height)
        self._has_constant_rows = isinstance(conv.extent(conv.pixels[1]), Const)
        height = across * self._height if self._has_constant_rows else across
        vectors, registers = ceil_div(sizes.outputs, lanes), machine.target.registers - 1

        def cycles(width: int) -> float:
            rows, _ = register_tile(registers, height, width, vectors=width)
            return vectors // width * tile_cycles(height, width, rows, width)

        width = min((n for n in range(1, 5) if vectors % n == 0), key=cycles)
        self._rows, _ = register_tile(registers, height, width, vectors=width)
        self._lanes, self._panel = lanes, width * lanes
        tiles = sizes.images * down * across
        multiplying = cycles(width) * tiles / height * points * sizes.depth
        transforming = tiles * points * (sizes.depth + sizes.outputs) / lanes * _TRANSFORMING
        self.cost = machine.overlapped(multiplying, filter_bytes) + transforming
        self._is_parallel, self._is_far = self.cost > WORTH_THREADS, machine.is_far(filter_bytes)
        self._shares_strips = machine.imbalance(strips) < 1.1
        self._shares_images = self._shares_strips and strips < sizes.images**2

    @property
    def image(self) -> Tensor:
        assert isinstance(self._conv.image.producer, Tensor)
        return self._conv.image.producer

    def __call__(self) -> None:
        schedule, stage, reducer = self._graph.schedule, self._node.stage, self._node.reducer
        assert reducer is not None
        tensor = reducer.origin_op.output(0)
        made = WinogradStages(*winograd(schedule, tensor, self._tile, self._panel))
        if reducer is not stage:
            reducer.compute_inline()
        strip, panel, tile, vector = self._lay_out()
        filters = schedule[made.filters]
        outermost, u, v, depth, _ = compute_op(filters).axis
        filters.parallel(outermost)
        reorder(filters, [depth, u, v])  # so that it reads each line of its source once
        self._pad(schedule[made.padded]).compute_at(stage, strip)
        self._transform_image(made).compute_at(stage, strip)
        self._multiply(made).compute_at(stage, panel)
        for tensor, points in (made.result_rows, -3), (made.result, -2):
            self._transform(schedule[tensor], points).compute_at(stage, tile)
        total, direct = schedule[made.total], schedule[made.direct]
        total.vectorize(compute_op(total).reduce_axis[-1])
        for each in total, schedule[made.is_usable]:
            each.compute_at(stage, tile)
        reorder(direct, [*compute_op(direct).reduce_axis, lanes := compute_op(direct).axis[-1]])
        direct.vectorize(lanes)
        direct.compute_box()
        direct.compute_at(stage, vector)

    def _lay_out(self) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Returns the loops over strips, over panels, over tiles and over vectors."""
        stage, conv = self._node.stage, self._conv
        own = dict(zip(conv.op.axis, self._node.op.axis, strict=True))
        *batch, y, x = (own[axis] for axis in (*conv.batch, *conv.pixels))
        panel, channel = stage.split(own[conv.output], self._panel)
        vector, lanes = stage.split(channel, self._lanes)
        down, row = stage.split(y, self._tile)
        across, column = stage.split(x, self._tile)
        strip, down = stage.split(down, self._height)
        reorder(stage, [*batch, strip, panel, down, across, row, column, vector, lanes])
        stage.vectorize(lanes)
        if self._is_parallel:
            stage.parallel(
                batch[0] if self._shares_images else strip if self._shares_strips else panel
            )
        return strip, panel, across, vector

    def _pad(self, padded: Stage) -> Stage:
        *_, y, _, depth = compute_op(padded).axis
        padded.vectorize(padded.split(depth, self._lanes)[1])
        padded.compute_box()
        if self._is_parallel and not self._shares_strips:
            padded.parallel(y)
        return padded

    def _transform_image(self, made: WinogradStages) -> Stage:
        image, rows = (self._graph.schedule[each] for each in (made.image, made.image_rows))
        u, v, *tiles, depth = compute_op(image).axis
        part, depth = image.split(depth, _DEPTH_AT_A_TIME)
        vector, lanes = image.split(depth, self._lanes)
        reorder(image, [*tiles, part, u, vector, v, lanes])
        image.unroll(v)
        image.vectorize(lanes)
        image.compute_box()
        # The points are written side by side, and must not share a set of the cache.
        image.storage_align(v, L1_WAY_BYTES // 4, _DEPTH_AT_A_TIME + line_length("float32"))
        if self._is_parallel and not self._shares_strips:
            image.parallel(tiles[-2 if self._height > 1 else -1])
        self._transform(rows, -3).compute_at(image, part)
        return image

    def _transform(self, stage: Stage, at: int) -> Stage:
        """The points along axis `at` share their terms, so they are written out for each vector."""
        *loops, channel = compute_op(stage).axis
        points = loops.pop(at + 1)
        vector, lanes = stage.split(channel, self._lanes)
        reorder(stage, [*loops, vector, points, lanes])
        stage.unroll(points)
        stage.vectorize(lanes)
        stage.compute_box()
        return stage

    def _multiply(self, made: WinogradStages) -> Stage:
        products = self._graph.schedule[made.products]
        if self._has_constant_rows:  # a register tile may then take its rows from two of the image
            across = made.products.shape[-2]
            products.transform_layout(lambda *at: [*at[:-3], at[-3] * across + at[-2], at[-1]])
        _, _, v, *_, tiles, lanes = compute_op(products).axis
        (depth,) = compute_op(products).reduce_axis
        _, rows = products.split(tiles, self._rows)
        reorder(products, [depth, rows, lanes])
        products.unroll(rows)
        products.vectorize(lanes)
        products.compute_box()
        if self._is_far:
            products.prefetch(made.filters, v, 1)
        return products
