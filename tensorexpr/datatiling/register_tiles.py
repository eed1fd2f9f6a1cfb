"""The tile of sums that a contraction keeps in registers, whether or not it is packed."""

from __future__ import annotations

from functools import lru_cache

MAX_ROWS = 14
_SLOTS_IN_A_CYCLE = 3


@lru_cache(maxsize=1024)
def register_tile(
    registers: int,
    height: int,
    across: int,
    values: int = 1,
    vectors: int | None = None,
    most_rows: int = MAX_ROWS,
) -> tuple[int, int]:
    """The rows and the vectors that cover `height` rows of `across` vectors in the fewest cycles.

    `registers` hold `values` for each sum, and one row of an operand. `vectors` fixes the width.
    """

    tiles = [
        (rows, width)
        for width in ((vectors,) if vectors else (1, 2, 3, 4))
        for rows in range(1, min(height, most_rows) + 1)
        if rows == 1 or (rows * values + 1) * width <= registers
    ]
    return min(tiles, key=lambda tile: _issue_slots(height, across, tile))


def tile_cycles(height: int, across: int, rows: int, vectors: int) -> float:
    """For one term of `height` rows of `across` vectors, in tiles of `rows` by `vectors`."""
    return _issue_slots(height, across, (rows, vectors)) / _SLOTS_IN_A_CYCLE


def _issue_slots(height: int, across: int, tile: tuple[int, int]) -> float:
    def one(rows: int, width: int) -> float:
        # Eight sums hide the latency of two FMA units; loads are not quite free.
        return max(rows * width, 8) + 0.7 * rows + width if rows and width else 0

    down, along = divmod(height, tile[0]), divmod(across, tile[1])
    return sum(
        m * n * one(rows, width) * (1 if (rows, width) == tile else 1.1)
        for m, rows in ((down[0], tile[0]), (1, down[1]))
        for n, width in ((along[0], tile[1]), (1, along[1]))
    )
