"""Where Winograd's convolution pays, and the loops of the stages that it adds."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..datatiling.convolution import TAPS, Convolution, NoConvolutionError, recognize_convolution
from ..datatiling.register_tiles import register_tile, tile_cycles
from ..datatiling.winograd import POINTS, WinogradStages, winograd
from ..ir.memory import line_length
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.tensor import Tensor
from .choices import Choices
from .graph import Graph
from .loops import compute_op, reorder
from .machine import L1_WAY_BYTES, WORTH_THREADS, Machine
from .node import StageNode

_DEEPEST = {2: 1 << 15, 4: 2048}
"""The error grows with the root of the depth. Up to these it is half of what is promised."""
_TRANSFORMING = 3.0
"""The cycles for each point and vector of channels, of the image or of the result."""
_LEAST_GAIN = 1.1
_LEAST_TILES = 24
"""For each pass over filters that come from afar."""
_DEPTH_AT_A_TIME = 64
_PREFETCH_BYTES = 4096


class Sizes(NamedTuple):
    images: int
    height: int
    width: int
    depth: int
    outputs: int


class WinogradPlan:
    """Schedules a node whose reduction is a convolution."""

    def __init__(
        self, graph: Graph, node: StageNode, conv: Convolution, machine: Machine, tile: int
    ) -> None:
        self._graph, self._node, self._conv, self._machine, self._tile = (
            graph,
            node,
            conv,
            machine,
            tile,
        )
        self._sizes = sizes = _sizes(graph, conv)
        self._lanes, self._points = machine.lanes(4), (tile + TAPS - 1) ** 2
        self._down, self._across = -(-sizes.height // tile), -(-sizes.width // tile)
        self._tiles = sizes.images * self._down * self._across
        vectors = -(-sizes.outputs // self._lanes)
        registers = machine.target.registers - 1

        def cycles(width: int) -> float:
            rows, _ = register_tile(registers, self._across, width, vectors=width)
            return -(-vectors // width) * tile_cycles(self._across, width, rows, width)

        self._vectors = min(range(1, 5), key=cycles)
        self._rows, _ = register_tile(registers, self._across, self._vectors, vectors=self._vectors)
        self._multiplying = (
            cycles(self._vectors) * self._tiles / self._across * self._points * sizes.depth
        )
        self._filter_bytes = self._points * sizes.depth * sizes.outputs * 4

    @property
    def image(self) -> Tensor:
        assert isinstance(self._conv.image.producer, Tensor)
        return self._conv.image.producer

    @property
    def cost(self) -> float:
        sizes = self._sizes
        vectors = self._tiles * self._points * (sizes.depth + sizes.outputs) / self._lanes
        return (
            self._machine.overlapped(self._multiplying, self._filter_bytes)
            + vectors * _TRANSFORMING
        )

    def __call__(self) -> None:
        schedule, node = self._graph.schedule, self._node
        assert node.reducer is not None
        panel = self._vectors * self._lanes
        made = WinogradStages(
            *winograd(schedule, node.reducer.origin_op.output(0), self._tile, panel)
        )
        if node.reducer is not node.stage:
            node.reducer.compute_inline()
        strip, panels, tile, pixel = self._lay_out(panel)
        *_, depth, _ = compute_op(filters := schedule[made.filters]).axis
        reorder(filters, [depth, *compute_op(filters).axis[1:3]])  # it reads each line once
        self._transform_image(made, strip)
        self._multiply(schedule[made.products], made.filters, panels)
        for tensor, unrolled in (made.result_rows, -3), (made.result, -2):
            self._transform(schedule[tensor], unrolled).compute_at(node.stage, tile)
        total = schedule[made.total]
        total.vectorize(compute_op(total).reduce_axis[-1])
        for stage in total, schedule[made.is_usable]:
            stage.compute_at(node.stage, tile)
        direct = schedule[made.direct]
        reorder(direct, [*compute_op(direct).reduce_axis, lanes := compute_op(direct).axis[-1]])
        direct.vectorize(lanes)
        direct.compute_box()
        direct.compute_at(node.stage, pixel)

    def _strip_height(self) -> int:
        """In tiles. A strip's transformed image is read once for each panel, and the filters once."""
        is_far = self._machine.is_far(self._filter_bytes * 0.5)
        wanted = -(-(_LEAST_TILES if is_far else 2 * self._rows) // self._across)
        return -(-self._down // max(self._down // wanted, 1))

    def _lay_out(self, panel: int) -> tuple[IterVar | None, IterVar, IterVar, IterVar]:
        """The loops over strips, if they hold the image; over panels, over tiles and over pixels."""
        stage, machine, height = self._node.stage, self._machine, self._strip_height()
        position = {axis: at for at, axis in enumerate(self._conv.op.axis)}
        own = [
            self._node.op.axis[position[axis]] for axis in (*self._conv.batch, *self._conv.pixels)
        ]
        *batch, y, x = own
        panels, lanes = stage.split(self._node.op.axis[-1], panel)
        down, row = stage.split(y, self._tile)
        across, column = stage.split(x, self._tile)
        strip, down = stage.split(down, height)
        reorder(stage, [*batch, strip, panels, down, across, row, column, lanes])
        stage.vectorize(lanes)
        strips = self._sizes.images * -(-self._down // height)
        if self.cost < WORTH_THREADS:
            return strip, panels, across, column
        if machine.imbalance(strips) > 1.1:
            stage.parallel(panels)
            return strip, panels, across, column
        if batch and self._graph.is_static:
            strip = stage.fuse(*batch, strip)
        stage.parallel(
            batch[0]
            if batch
            and not self._graph.is_static
            and self._sizes.images > strips // self._sizes.images
            else strip
        )
        return strip, panels, across, column

    def _transform_image(self, made: WinogradStages, strip: IterVar | None) -> None:
        schedule = self._graph.schedule
        image, rows = schedule[made.image], schedule[made.image_rows]
        u, v, *tiles, depth = compute_op(image).axis
        part, depth = image.split(depth, _DEPTH_AT_A_TIME)
        vector, lanes = image.split(depth, self._lanes)
        reorder(image, [*tiles, part, u, vector, v, lanes])
        image.unroll(v)
        image.vectorize(lanes)
        image.compute_box()
        # The points are written side by side, and must not share a set of the cache.
        image.storage_align(v, L1_WAY_BYTES // 4, _DEPTH_AT_A_TIME + line_length("float32"))
        assert strip is not None
        image.compute_at(self._node.stage, strip)
        if self.cost >= WORTH_THREADS and not self._shares_strips:
            image.parallel(tiles[-2])
        self._transform(rows, -3).compute_at(image, part)

    @property
    def _shares_strips(self) -> bool:
        return (
            self._machine.imbalance(self._sizes.images * -(-self._down // self._strip_height()))
            <= 1.1
        )

    def _transform(self, stage: Stage, unrolled: int) -> Stage:
        """The points along one axis share their terms, so they are written out for each vector."""
        *loops, channel = compute_op(stage).axis
        points = loops.pop(unrolled + 1)
        vector, lanes = stage.split(channel, self._lanes)
        reorder(stage, [*loops, vector, points, lanes])
        stage.unroll(points)
        stage.vectorize(lanes)
        stage.compute_box()
        return stage

    def _multiply(self, products: Stage, filters: Tensor, panels: IterVar) -> None:
        *_, across, lanes = compute_op(products).axis
        (depth,) = compute_op(products).reduce_axis
        _, rows = products.split(across, self._rows)
        reorder(products, [depth, rows, lanes])
        products.unroll(rows)
        products.vectorize(lanes)
        products.compute_box()
        products.compute_at(self._node.stage, panels)


def _sizes(graph: Graph, conv: Convolution) -> Sizes:
    images = math.prod(graph.estimate(conv.extent(axis)) for axis in conv.batch)
    axes = *conv.pixels, conv.depth, conv.output
    return Sizes(images, *(graph.estimate(conv.extent(axis)) for axis in axes))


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
    if conv.output is not conv.op.axis[-1] or not graph.is_weight(conv.filter.producer):
        return None
    sizes, lanes = _sizes(graph, conv), machine.lanes(4)
    if sizes.depth < lanes or conv.image.indices[-1] is not conv.depth.var:
        return None
    plans = {
        m: WinogradPlan(graph, node, conv, machine, m) for m in POINTS if sizes.depth <= _DEEPEST[m]
    }
    across = -(-sizes.outputs // lanes)
    block = register_tile(machine.target.registers - 1, sizes.width, across)
    direct = tile_cycles(sizes.width, across, *block) * sizes.images * sizes.height * node.depth
    costs = {m: plan.cost * _LEAST_GAIN for m, plan in plans.items()}
    costs[0] = machine.overlapped(direct, node.depth * sizes.outputs * 4)
    return plans.get(
        choices.pick(node.number, "winograd", min(costs, key=costs.__getitem__), costs)
    )
