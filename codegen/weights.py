"""The one block of bytes in which a kernel takes its constants."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

from ..ir.memory import ALIGNMENT

WEIGHTS = "tx_weights"
"""The C parameter that points to the block."""


def offsets(sizes: Iterable[int]) -> list[int]:
    """Where each constant of so many bytes starts, and last the size of the block."""
    return [0, *accumulate(-(-max(size, 1) // ALIGNMENT) * ALIGNMENT for size in sizes)]
