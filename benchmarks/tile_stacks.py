"""Fused stacks against running layer by layer, and what a tile graph costs."""

from __future__ import annotations

import time
from functools import partial

import numpy as np

import tensorexpr as tx
from tensorexpr import te

from .harness import Array, Comparison, Contender, Figure, Group, Run, empty, random_array

STACKS = Group("stacks", "Four 3x3 depthwise layers, fused")
GRAPHS = Group("tile_graphs", "The cost of a tile graph", threaded=False)

LAYERS = 4
BAND_ROWS = 32
LANES = 16
ROWS_AT_ONCE = 2


class Depthwise:
    """The output has the given shape; each layer's input is a pixel larger all round."""

    def __init__(self, run: Run) -> None:
        self.shape = channels, height, width = run.size((32, 1024, 1024), quick=(8, 64, 48))
        self.input_shape = channels, height + 2 * LAYERS, width + 2 * LAYERS
        image = te.placeholder(self.input_shape, name="image")
        self.weights = te.placeholder((LAYERS, channels, 3, 3), name="weights")
        self.layers: list[te.Tensor] = []
        for depth in range(LAYERS):
            self.layers.append(self._layer(self.layers[-1] if depth else image, depth))
        self.args = [image, self.weights, self.layers[-1]]

    def _layer(self, source: te.Tensor, depth: int) -> te.Tensor:
        channels, height, width = source.shape
        return te.compute(
            (channels, height - 2, width - 2),
            lambda c, y, x: sum(
                source[c, y + dy, x + dx] * self.weights[depth, c, dy, dx]
                for dy, dx in np.ndindex(3, 3)
            ),
            name=f"layer{depth}",
        )

    def layer_by_layer(self) -> te.Schedule:
        s = te.create_schedule(self.layers[-1].op)
        for layer in self.layers:
            s[layer].parallel(layer.op.axis[0])
            self._inner_loops(s, layer)
        return s

    def fused(self) -> te.Schedule:
        """A group is a band of rows of one channel. Threads take whole groups."""
        last, (channels, height, _) = self.layers[-1], self.shape
        s = te.create_schedule(last.op)
        graph = s.tile_stack(self.layers, last.op.axis[:2], (channels, height // BAND_ROWS))
        s[last].parallel(graph.group_axis)
        for layer in self.layers:
            self._inner_loops(s, layer)
        return s

    def _inner_loops(self, s: te.Schedule, layer: te.Tensor) -> None:
        stage = s[layer]
        *_, rows, columns = stage.leaf_iter_vars
        _, _, row, lanes = stage.tile(rows, columns, ROWS_AT_ONCE, LANES)
        stage.unroll(row)
        stage.vectorize(lanes)
        if layer is not self.layers[-1]:
            stage.storage_align(layer.op.axis[1], LANES, 0)

    def intermediate_elements(self, s: te.Schedule) -> int:
        report = tx.analyze(s, self.args)
        return sum(report[layer].allocation for layer in self.layers[:-1])


def reference(image: Array, weights: Array) -> Array:
    for taps in weights:
        _, height, width = image.shape
        image = sum(
            image[:, dy : height - 2 + dy, dx : width - 2 + dx] * taps[:, dy, dx, None, None]
            for dy, dx in np.ndindex(3, 3)
        )
    return image


@STACKS.case("32x1024x1024")
def speed(run: Run) -> Comparison:
    """Kernels keep their scratch between calls, so neither side allocates while it is timed."""
    stack = Depthwise(run)
    image, weights = random_array(stack.input_shape), random_array((LAYERS, stack.shape[0], 3, 3))

    def contender(name: str, s: te.Schedule) -> Contender:
        output = empty(stack.shape)
        return Contender(name, partial(tx.build(s, stack.args), image, weights, output), output)

    return Comparison(
        contender("tensorexpr", stack.fused()),
        [contender("layer by layer", stack.layer_by_layer())],
        expected=reference(image, weights),
        target=1.5,
        bytes=image.nbytes + 4 * int(np.prod(stack.shape)),
    )


@STACKS.case("intermediate memory")
def memory(run: Run) -> Figure:
    stack = Depthwise(run)
    fused = stack.intermediate_elements(stack.fused()) * run.threads
    # Layer by layer, only a layer's input and its output need to exist at once.
    whole = stack.intermediate_elements(stack.layer_by_layer()) * 2 // (LAYERS - 1)
    note = f"{4 * fused:,} bytes against {4 * whole:,}"
    return Figure(100 * fused / whole, "% of layer by layer", run.size(10, quick=None), note=note)


def graph_seconds(tiles: int, side: int, run: Run) -> Figure:
    """From the call of tile_stack to every tile, edge and group pattern of two stencils."""
    image = te.placeholder((side + 2, side + 2), name="image")
    rows = te.compute((side + 2, side), lambda y, x: image[y, x] + image[y, x + 2], name="rows")
    both = te.compute((side, side), lambda y, x: rows[y, x] + rows[y + 2, x], name="both")
    groups = (run.size(tiles, quick=100) // 100, 10)
    start = time.perf_counter()
    s = te.create_schedule(both.op)
    graph = s.tile_stack([rows, both], both.op.axis, groups, {rows: (3, 2), both: (2, 2)})
    (link,) = graph.to_dict()["links"]
    return Figure(time.perf_counter() - start, "s", note=f"{len(link['edges']):,} edges")


for tiles, side in ((1_000, 4_099), (10_000, 4_099), (10_000, 1_000_003)):
    GRAPHS.cases[f"{tiles:,} tiles of {side:,}x{side:,}"] = partial(graph_seconds, tiles, side)
