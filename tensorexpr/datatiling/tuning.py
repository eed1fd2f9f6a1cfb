"""Every choice in data tiling that rests on measurement: tiles, blocks and prefetch distances."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..codegen.target import X86_64, Target, cache_sizes
from ..ir import dtypes

_REGISTER_TILES: dict[int, dict[int | None, tuple[int, int]]] = {
    32: {None: (6, 4), 16: (8, 3), 8: (8, 3), 4: (4, 4), 2: (2, 4), 1: (1, 4)},
    16: {None: (6, 2), 16: (4, 3), 8: (4, 3), 4: (4, 2), 2: (2, 4), 1: (1, 4)},
}
"""By the number of registers and the narrow size: the accumulators, as (rows, vectors)."""

L2_SHARE = 0.6
"""How much of the L2 cache a task's block of packed columns may fill."""
FEWEST_PANELS = 2
"""K is cut into blocks when that share would hold fewer whole panels of columns than this."""
PANELS_PER_BLOCK = 4
"""How many panels it holds then."""
MOST_PARTIAL_ROWS = 1100
"""Bounds a task's buffer of partial sums, which only blocking over K needs."""
PACK_COST_IN_ROWS = 24
"""Packing a panel of columns takes as long as multiplying this many rows by it."""
READ_COST_IN_COLUMNS = 8
"""Fetching a tile of rows takes as long as multiplying it by this many columns."""
LEAST_PARALLEL_WORK = 1 << 15
"""Vector multiplications that are worth waking the threads for."""
ASSUMED_SIZE = 4096
"""Stands for a symbolic size."""
SYMBOLIC_TASK = (64, 2)
"""The (row tiles, panels) of a task along an axis whose size is symbolic."""
MOST_UNPACKED_ROWS = 8
"""A taller tile of rows is always packed: its rows could all fall in one set of the L1 cache."""
WEIGHT_PREFETCH_BYTES = 8192
PACK_PREFETCH_ROWS = 8
MOST_DOT_PRODUCTS = 4
LEAST_DOT_PRODUCT_DEPTH = 256
"""A product this narrow and this deep reads an operand that runs along K where it lies."""
MATVEC_ROWS = 4
"""Rows of an unpacked matrix that are read side by side."""
MATVEC_BLOCK_BYTES = 8 << 10
"""The most of a row that a task reads when a vector multiplies an unpacked matrix."""


class DotInstruction(NamedTuple):
    """How a target multiplies bytes."""

    depth: int
    """How many adjacent products it adds into one lane."""
    mixes_signs: bool = False
    """Whether it takes one signed and one unsigned operand, rather than two of a kind."""


def dot_instruction(target: Target, element_types: tuple[str, str, str]) -> DotInstruction | None:
    *inputs, result = element_types
    if result != "int32" or not {"int8", "uint8", "int16"}.issuperset(inputs):
        return None
    if "int16" not in inputs:
        if not target.features.isdisjoint({"avx512vnni", "avxvnni"}):
            return DotInstruction(4, mixes_signs=True)
        if "dotprod" in target.features:
            return DotInstruction(4)
    return DotInstruction(2) if target.arch == X86_64 else None


def vector_lanes(target: Target, dtype: str) -> int:
    return target.vector_bytes // max(dtypes.itemsize(dtype), 4)


def full_tile(
    target: Target, element_types: tuple[str, str, str], narrow: int | None, columns: int | None
) -> tuple[int, int, int]:
    """The target's own tile, as (rows, columns, depth)."""
    rows, vectors = _REGISTER_TILES[32 if target.registers >= 32 else 16][narrow]
    dot = dot_instruction(target, element_types)
    lanes = vector_lanes(target, element_types[2])
    if columns:  # as many panels, with less padding
        vectors = even_share(_pieces(columns, lanes), vectors)
    return rows, vectors * lanes, dot.depth if dot else 1


class Grid(NamedTuple):
    """A number for each axis of the micro-kernel, whose vectors run along the columns."""

    rows: int
    columns: int
    depth: int


@dataclass(frozen=True)
class Blocking:
    """The work of one task, in tiles."""

    rows: int
    columns: int
    depth: int | None
    """None if a tile sums over all of K while it is in registers."""


def choose_blocking(
    tile: Grid,
    counts: tuple[int | None, int | None, int | None],
    batches: int,
    itemsize: int,
    threads: int,
    *,
    is_narrow: bool,
    packs_columns: bool,
) -> Blocking:
    """The tasks with which the last thread ends soonest. `counts` of tiles are None if symbolic."""
    rows, columns, depth = (count if count is None else max(count, 1) for count in counts)
    fitting = max(int(cache_sizes().l2 * L2_SHARE) // (tile.columns * tile.depth * itemsize), 1)
    steps = depth or ASSUMED_SIZE
    if is_narrow:  # each panel is read once or twice, so nothing is gained by holding several
        return Blocking(rows or 1, 1, fitting if packs_columns and steps > fitting else None)
    block_depth, most_rows = None, rows or SYMBOLIC_TASK[0]
    if depth is None or depth * FEWEST_PANELS > fitting:
        steps = block_depth = even_share(steps, max(fitting // PANELS_PER_BLOCK, 1))
        most_rows = min(most_rows, max(MOST_PARTIAL_ROWS // tile.rows, 1))
    most_columns = min(max(fitting // steps, 1), columns or SYMBOLIC_TASK[1])

    def duration(task: tuple[int, int]) -> int:
        tasks = batches * _pieces(rows or ASSUMED_SIZE, task[0])
        tasks *= _pieces(columns or ASSUMED_SIZE, task[1])
        height = task[0] * tile.rows + (PACK_COST_IN_ROWS if packs_columns else 1)
        return _pieces(tasks, threads) * height * (task[1] * tile.columns + READ_COST_IN_COLUMNS)

    heights = _piece_sizes(rows, most_rows, threads)
    widths = _piece_sizes(columns, most_columns, threads)
    return Blocking(*min(((h, w) for h in heights for w in widths), key=duration), block_depth)


def _pieces(total: int, size: int) -> int:
    return -(-total // size)


def even_share(total: int, most: int, threads: int = 1) -> int:
    """A size up to `most` that cuts `total` into equal pieces, as many for each thread."""
    return _pieces(total, _pieces(total, most * threads) * threads)


def _piece_sizes(total: int | None, most: int, threads: int) -> list[int]:
    """Sizes up to `most` that cut `total` evenly, the largest first."""
    if total is None:
        return [most]
    fewest = _pieces(total, most)
    return list(dict.fromkeys(_pieces(total, n) for n in range(fewest, fewest + 2 * threads)))
