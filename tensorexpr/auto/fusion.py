"""The cost model: how to tile a stage, and which producers to compute inside its tiles.

Fusing a producer saves its trip through memory, and costs whatever neighbouring tiles compute
twice. Both follow from its footprint: the box that one tile reads of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, partial
from typing import NamedTuple

from ..schedule.schedule import upstream
from ..tensor.tensor import Tensor, tensors_read
from .blocks import LONGEST_WINDOW, MAX_VECTORS, RegisterTile, Style, outline
from .choices import Choices
from .estimates.footprints import Footprints, is_far_larger
from .estimates.graph import Graph
from .estimates.node import StageNode
from .machine import WORTH_THREADS, Machine
from .rounding import ceil_div, round_up

_MAX_MEMBERS, _MAX_WINDOWS = 16, 6
"""Lowering takes longer with each stage in a chain, and more so with each sliding window."""
_MAX_CANDIDATES = 2 * _MAX_MEMBERS
_MAX_PRICES = 12_000
"""Of candidates, over all stages. A large graph gets a coarser search, to stay quick."""
_ROW_START = 12
_FAR_ROW_START = 150
"""The hardware's prefetcher has to find each new stretch of memory."""
_TILE_START = 60
_STREAMING, _COPYING, _TRANSPOSING = 0.1, 0.5, 2.5
"""For each element of a panel. One that is packed for many tiles is only read again."""
_OUTER_PRODUCT = 4
"""A contraction whose result is so many times its operands, as the scores of attention are."""
_NEAR_FETCH, _FAR_FETCH = 0.01, 0.05
"""For each byte that a contraction reads from the L2 cache or from beyond, as it multiplies."""
_BLOCK_ROWS = (2, 3, 4, 6, 8)
"""For a block that has several rows only for the sake of its producers."""
_SLACK = 0.03
"""What few tiles risk, should the threads or the sizes not be as estimated."""


class Granularity(IntEnum):
    """The loop at which producers are computed."""

    TILE = 0
    ROW = 1
    """Each row of blocks, in a window that slides down the tile."""
    BLOCK = 2


@dataclass
class Member:
    box: tuple[int, ...]
    """What it computes at a time."""
    slides: bool


@dataclass
class Group:
    """A stage in tiles, and the producers that are computed in them."""

    block: RegisterTile
    tile: tuple[int, ...]
    level: Granularity = Granularity.TILE
    is_parallel: bool = False
    members: dict[StageNode, Member] = field(default_factory=dict)
    cost: float = 0
    """Over that of computing each stage by itself."""
    is_by_panels: bool = False
    """Whether a tile has several panels of a contraction, and passes its rows over each in turn."""
    shares_panels: bool = False
    """Whether its members pack their panels once for all the tiles of rows."""


class Unfused(NamedTuple):
    """What a stage that may join a group costs by itself."""

    style: Style
    work: float
    elements: int
    reads: dict[Tensor, int]
    """With the bytes of each."""

    @classmethod
    def of(cls, graph: Graph, node: StageNode, machine: Machine) -> Unfused:
        reads = {access.tensor: graph.bytes(access.tensor) for access in node.corners}
        style = outline(node, node.shape, machine).style
        return cls(style, work(node, node.shape, machine), math.prod(node.shape), reads)


def work(node: StageNode, box: Sequence[int], machine: Machine) -> float:
    """The cycles that computing `box` takes, memory aside."""
    lanes = machine.lanes(node.itemsize)
    *rows, width = [extent for extent in box if extent > 1] or [1]
    vectors = round_up(width, lanes) / lanes if node.depth < lanes else width / lanes
    return math.prod(rows) * (vectors * node.depth * max(node.cost, 1) / 2 + _ROW_START)


def is_worth_threads(node: StageNode, box: Sequence[int], machine: Machine) -> bool:
    return work(node, box, machine) + math.prod(box) * node.element_bytes / 8 > WORTH_THREADS


class Grouper:
    """Finds the best group around `node`, whose members come from `free`."""

    def __init__(
        self,
        graph: Graph,
        node: StageNode,
        box: tuple[int, ...],
        machine: Machine,
        free: Mapping[StageNode, Unfused],
        is_outermost: bool,
    ) -> None:
        self._graph, self._node, self._box, self._machine = graph, node, box, machine
        self._is_outermost = is_outermost
        self._uncut = (
            node.whole if node.is_scatter or node.jammed is not None else frozenset(node.steps[1])
        )
        self._is_far = machine.is_far(math.prod(box) * node.element_bytes)
        self._work = work(node, box, machine)
        scatter = node.op.reduction if node.is_scatter else None
        self._base = set(
            upstream([t.op for t in tensors_read(scatter.init)]) if scatter is not None else ()
        )
        """What is copied before a scatter's domain begins."""
        self._producers = self._joinable(free)
        self._footprints = cache(partial(Footprints, graph, node, box))

    def choose(self, block: RegisterTile, choices: Choices) -> Group:
        number, box = self._node.number, self._box
        groups = [self._price(*candidate) for candidate in self._candidates(block)]
        groups = [each for each in groups if each.members or not each.is_by_panels]
        levels = {group.level for group in groups if group.members}
        best = min(groups, key=lambda group: group.cost)
        level = Granularity(choices.pick(number, "level", best.level, levels))
        best = min((g for g in groups if g.level is level), key=lambda group: group.cost)
        if level is Granularity.BLOCK and block.row is not None and block.rows == 1:
            rows = choices.pick(number, "block_rows", best.block.rows, _BLOCK_ROWS)
            best.block = replace(best.block, rows=rows)
        tile = list(best.tile)
        for axis in range(len(box)) if self._is_outermost else ():
            step = best.block.extent(axis)
            if axis not in self._uncut and (
                axis != block.column or block.style is not Style.CONTRACTION
            ):
                sizes = _sizes(box[axis], step, self._machine.threads)
                tile[axis] = choices.pick(number, f"tile{axis}", tile[axis], sizes)
        group = self._price(
            best.block,
            tuple(tile),
            level,
            lambda member, pays: choices.flag(member.number, "fuse", pays),
        )
        if self._is_outermost:
            group.is_parallel = choices.flag(number, "parallel", group.is_parallel)
        return group

    def varying_members(self, group: Group) -> Iterator[StageNode]:
        """The members whose footprints depend on where the tile lies."""
        last = Footprints(self._graph, self._node, self._box, group.tile, is_last=True)
        for member in group.members:
            usual = self._footprints(group.tile).box(member, member.readers)
            if is_far_larger(last.box(member, member.readers), usual):
                yield member

    def _candidates(
        self, block: RegisterTile
    ) -> Iterator[tuple[RegisterTile, tuple[int, ...], Granularity]]:
        tiles = list(dict.fromkeys(self._tiles(block)))
        allowed = max(_MAX_PRICES // len(Granularity) // len(self._graph.nodes), 4)
        for tile in tiles[:: ceil_div(len(tiles), allowed)]:
            yield block, tile, Granularity.TILE
            has_rows = block.style is not Style.CONTRACTION and not self._uncut
            if self._producers and has_rows and block.row is not None:
                if tile[block.row] > block.rows:
                    yield block, tile, Granularity.ROW
                is_small = block.copies * max(_BLOCK_ROWS) <= self._node.most_copies
                if block.style is Style.ACROSS and self._node.depth <= LONGEST_WINDOW and is_small:
                    rows = block.rows if block.rows > 1 else min(4, tile[block.row])
                    if tile[block.row] % rows == 0 or tile[block.row] == self._box[block.row]:
                        yield replace(block, rows=rows), tile, Granularity.BLOCK

    def _tiles(self, block: RegisterTile) -> Iterator[tuple[int, ...]]:
        """Tiles that are single in the outer axes, cut in one, and whole in the inner ones."""
        box, column, threads = self._box, block.column, self._machine.threads
        single = self._panel_axes(block)
        widths = [1 if column is None else box[column]]
        if column is not None and single is not None:
            widths = [min(block.columns, box[column])]
            widths += [box[column]] * (box[column] > block.columns and self._can_be_wide(block))
        elif column is not None and self._is_outermost and column not in self._uncut:
            sizes = _sizes(box[column], block.columns, threads)
            is_line = math.prod(box) == box[column] or self._node.depth > LONGEST_WINDOW
            has_strips = self._uncut or any(each.recurrence for each in self._producers)
            widths = [n for n in sizes if is_line or has_strips or n >= 256 or n == box[column]]
        axes = [at for at in range(len(box)) if at not in (column, *(single or ()), *self._uncut)]
        for width in reversed(widths):
            whole = [1 if at in (single or ()) else n for at, n in enumerate(box)]
            if column is not None:
                whole[column] = width
            yield tuple(whole)
            for axis in axes if self._is_outermost else ():
                for size in reversed(_sizes(box[axis], block.extent(axis), threads)):
                    whole[axis] = size
                    yield tuple(whole)

    def _can_be_wide(self, block: RegisterTile) -> bool:
        """Whether a tile may take all the panels: for its producers, or for plain streams."""
        if block.style is not Style.CONTRACTION or self._node.packed or not self._is_outermost:
            return False
        return bool(self._producers) or self._panels_stay_in_l1(block)

    def _panels_stay_in_l1(self, block: RegisterTile) -> bool:
        """Whether all the panels are packed beforehand, and stay in the L1 cache."""
        size = self._node.depth * self._box[block.column or 0] * self._node.itemsize
        return self._has_weights(block) and size < self._machine.caches.l1 * 0.75

    def _has_weights(self, block: RegisterTile) -> bool:
        """Whether its panels are packed at build time."""
        operands = (access.tensor for access in self._node.terms if block.column in access.loops)
        return self._node.weights.issuperset(operands)

    def _panel_axes(self, block: RegisterTile) -> frozenset[int] | None:
        """If rows share an operand, the axes that move it: a tile keeps to one panel of it."""
        is_dot_tile = block.style is Style.ALONG and block.rows > 1
        if block.style is not Style.CONTRACTION and not is_dot_tile:
            return None
        terms = (access.loops for access in self._node.terms)
        return frozenset().union(*(t for t in terms if block.column in t and block.row not in t))

    def _price(
        self,
        block: RegisterTile,
        tile: tuple[int, ...],
        level: Granularity,
        decide: Callable[[StageNode, bool], bool] = lambda member, pays: pays,
    ) -> Group:
        node, box, machine = self._node, self._box, self._machine
        tiles = math.prod(map(ceil_div, box, tile))
        group = Group(block, tile, level)
        if block.style is Style.CONTRACTION:
            row, column = block.row or 0, block.column or 0
            group.is_by_panels = tile[column] > block.columns and not self._panels_stay_in_l1(block)
            is_strip = tile[row] < box[row] and tile[column] == box[column]
            group.shares_panels = group.is_by_panels or is_strip
        group.cost = tiles * self._tile_cost(block, tile)
        total = self._work + self._add_members(group, tiles, decide)
        if group.members and self._is_far and level is Granularity.TILE:
            # Whole passes over a tile take turns at waiting for memory and at computing.
            group.cost += math.prod(box) * node.element_bytes * 0.05
        heavy = total - self._work > WORTH_THREADS or is_worth_threads(node, box, machine)
        if self._is_outermost and heavy:
            group.is_parallel = True
            # Threads take runs of tiles, so the short ones of the outermost cut all go to the last.
            cuts = [round_up(n, size) / n for n, size in zip(box, tile, strict=True) if size < n]
            largest = math.prod(cuts if tiles < 4 * machine.threads else cuts[:1])
            waste = machine.imbalance(tiles) * largest - 1
            waste += _SLACK * machine.threads / tiles
            group.cost += (total + math.prod(box) * node.element_bytes / 4) * waste
        return group

    def _add_members(
        self, group: Group, tiles: int, decide: Callable[[StageNode, bool], bool]
    ) -> float:
        """Takes in the producers that `decide` accepts, and returns the work that they bring."""
        machine, block, tile, level = self._machine, group.block, group.tile, group.level
        part = tuple(_part(block, level, axis, size) for axis, size in enumerate(tile))
        parts = math.prod(map(ceil_div, tile, part))
        read = {access.tensor for access in self._node.corners}
        held: dict[StageNode, int] = {}
        windows, total = 0, 0.0
        for producer, (style, alone, elements, own_reads) in self._producers.items():
            if len(group.members) == _MAX_MEMBERS or windows == _MAX_WINDOWS:
                break
            if not self._suits(producer, group):
                continue
            whole = self._footprints(tile).box(producer, producer.readers)
            piece = self._footprints(part).box(producer, producer.readers)
            if level is Granularity.BLOCK and not self._fits_registers(producer, group, piece):
                continue
            overlaps = math.prod(piece) * parts > math.prod(whole) * 1.05
            slides = overlaps and self._can_slide(group, whole, piece)
            if level is Granularity.BLOCK:
                fused = alone * tiles * parts * math.prod(piece) / elements
            else:
                runs, each = (tiles, whole) if slides else (tiles * parts, piece)
                fused = runs * work(producer, each, machine)
                if style is Style.CONTRACTION:  # it goes through a whole panel for however few rows
                    copying = _STREAMING if group.shares_panels else 1.5
                    fused += runs * producer.depth * max(each[-1], 16) * copying
            size = elements * producer.element_bytes
            local = math.prod(piece) * producer.element_bytes
            # Windows all stay in use, but a tile's buffer is dead once its readers have run.
            live = held if level is Granularity.ROW else producer.readers
            working_set = local + sum(held.get(each, 0) for each in live)
            trip = 0 if level is Granularity.BLOCK else machine.round_trip(working_set)
            extra = (fused - alone) + size * (trip - machine.round_trip(size) - 0.02)
            if style is Style.CONTRACTION and size > _OUTER_PRODUCT * sum(own_reads.values()):
                extra -= size * machine.is_far(size - local)  # it keeps memory linear
            # What the group reads anyway need not be fetched twice, if a piece's share is cached.
            share = math.prod(piece) / elements
            shared = (each for tensor, each in own_reads.items() if tensor in read)
            cached = (each for each in shared if not machine.is_far(each * share))
            extra -= sum(each * machine.round_trip(each) / 2 for each in cached)
            if self._is_outermost and tiles < machine.threads and alone > WORTH_THREADS:
                extra += alone * (machine.imbalance(tiles) - 1)  # by itself it has all the threads
            if decide(producer, extra < 0):
                group.members[producer] = Member(piece, slides)
                group.cost, total, held[producer] = group.cost + extra, total + fused, local
                read.update(own_reads)
                windows += slides
        return total

    def _suits(self, producer: StageNode, group: Group) -> bool:
        """Whether it may join the members so far, whatever its footprint."""
        style, _, _, reads = self._producers[producer]
        if not all(each is self._node or each in group.members for each in producer.readers):
            return False
        if style is group.block.style is Style.CONTRACTION and any(
            map(self._graph.is_weight, reads)
        ):
            return False  # its arithmetic hides its stores, and both need the cache for weights
        if group.level is Granularity.BLOCK and not all(a.is_affine for a in producer.accesses):
            return False  # gathers gain nothing from registers, and their rows crowd the cache
        return group.level is Granularity.TILE or not producer.whole or producer.is_scatter

    def _tile_cost(self, block: RegisterTile, tile: tuple[int, ...]) -> float:
        """What starting a tile costs: its rows' first misses, and its panel."""
        width = 1 if block.column is None else tile[block.column]
        if block.style is Style.CONTRACTION and self._has_weights(block):
            return _TILE_START + self._fetching(block, tile)
        if block.style is Style.CONTRACTION and width > block.columns:
            return _TILE_START + self._node.depth * width * _STREAMING
        if block.style is Style.CONTRACTION:
            strides = (access.stride(block.column or 0) for access in self._node.terms)
            per_element = _TRANSPOSING if max(strides, default=0) > 1 else _COPYING
            return _TILE_START + self._node.depth * width * per_element
        if block.column is None or width == self._box[block.column]:
            return _TILE_START
        rows = math.prod(tile) // width
        return _TILE_START + rows * (_FAR_ROW_START if self._is_far else _ROW_START)

    def _fetching(self, block: RegisterTile, tile: tuple[int, ...]) -> float:
        """What it costs a tile that its weights, or its rows, have left the cache."""
        node, machine, column = self._node, self._machine, block.column or 0
        width, columns = tile[column], self._box[column]
        if width > block.columns and self._panels_stay_in_l1(block):
            return 0
        rows, panels = math.prod(tile) // width, ceil_div(width, block.columns)
        weights, operand = (node.depth * n * node.itemsize for n in (width, rows))
        are_far = machine.is_far(2 * weights * columns / width)
        is_far = machine.is_far(2 * (operand + rows * columns * node.element_bytes))
        strided = rows * width * node.element_bytes * 4 if columns > block.columns else 0
        far = weights * are_far + (operand * panels + strided) * is_far
        return far * _FAR_FETCH + weights * _NEAR_FETCH

    def _joinable(self, free: Mapping[StageNode, Unfused]) -> dict[StageNode, Unfused]:
        """The stages that only the group would read, each after its readers."""
        graph = self._graph
        found: dict[StageNode, Unfused] = {}
        waiting = set(filter(None, map(graph.producer, self._node.corners))) if free else set()
        while waiting and len(found) < _MAX_CANDIDATES:
            node = max(waiting, key=lambda each: each.number)
            waiting.remove(node)
            is_private = all(each is self._node or each in found for each in node.readers)
            if node in free and is_private and self._can_join(node):
                found[node] = free[node]
                waiting.update(filter(None, map(graph.producer, node.corners)))
        return found

    def _can_join(self, producer: StageNode) -> bool:
        if producer.is_pinned or not producer.is_pure or producer.scan is not self._node.host:
            return False
        if producer.stage.origin_op in self._base or producer.is_weight:
            return False
        if producer.recurrence and (producer.recurrence.has_cells or not producer.recurrence.free):
            return False
        reads = (access for reader in producer.readers for access in reader.corners)
        own = (each for each in reads if self._graph.producer(each) is producer)
        is_affine = not any(at.scattered or at.folds for each in own for at in each.indices)
        # A packed product's tiles start where its layout's do, and its packs read whole operands.
        return is_affine and not (producer.packed or self._node.packed)

    def _fits_registers(self, producer: StageNode, group: Group, piece: tuple[int, ...]) -> bool:
        """Whether it is a few whole vectors, which are read where they were written."""
        block = group.block
        vectors = math.prod(piece) // block.lanes
        return (
            piece[-1:] == (block.columns,)
            and block.columns <= MAX_VECTORS * block.lanes
            and producer.depth <= LONGEST_WINDOW
            and vectors * producer.depth <= producer.most_copies
            and self._producers[producer].style is Style.ACROSS
            and vectors * (len(group.members) + 1) <= self._machine.target.registers
        )

    def _can_slide(self, group: Group, whole: Sequence[int], piece: Sequence[int]) -> bool:
        """Whether just one dimension of a footprint moves, and only with the rows."""
        if group.level is not Granularity.ROW:
            return False
        if self._graph.is_long_pipeline:
            return False  # windows make a long chain's regions, and so its build, much larger
        block = group.block
        loops = [at for at, n in enumerate(group.tile) if _part(block, group.level, at, n) < n]
        return loops == [block.row] and sum(a != b for a, b in zip(whole, piece, strict=True)) == 1


def _part(block: RegisterTile, level: Granularity, axis: int, tile: int) -> int:
    """The extent of `axis` in one iteration of the loop at `level`."""
    if level is Granularity.TILE or (level is Granularity.ROW and axis == block.column):
        return tile
    return min(block.extent(axis), tile)


def _sizes(extent: int, step: int, threads: int) -> list[int]:
    """Tile sizes in whole steps: powers of two, and even shares for the threads."""
    steps = ceil_div(extent, step)
    counts = {1 << power for power in range(min(steps.bit_length(), 11))}
    counts |= {ceil_div(steps, threads * share) for share in (1, 2, 4, 8)}
    return sorted({extent, *(count * step for count in counts if count * step < extent)})
