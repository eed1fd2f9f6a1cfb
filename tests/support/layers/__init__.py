"""Random calls of the layers of `tx.ops`, each with its twin in torch or NumPy."""

from . import numbers, windows
from .calls import Call, Free, Operand

CALLS = {draw.__name__: draw for draw in (*windows.CALLS, *numbers.CALLS)}
"""Each takes the random tester's `Script`, for its choices, and gives a `Call`."""

__all__ = ["CALLS", "Call", "Free", "Operand"]
