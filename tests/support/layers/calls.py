"""A call of an operator, described so that it can be made with any operands."""

from collections.abc import Callable
from typing import NamedTuple


class Free(int):
    """An extent that may be symbolic. Those of one name are equal."""

    def __new__(cls, name, value):
        extent = super().__new__(cls, value)
        extent.name = name
        return extent


class Operand(NamedTuple):
    shape: tuple
    dtype: str = "float32"
    below: int | None = None
    """For integers that must lie from 0 up to this."""
    is_positive: bool = False


class Call(NamedTuple):
    name: str
    operands: dict
    """By keyword. One that is None is left out."""
    options: dict
    twin: Callable
    """Takes torch, and then the operands as its tensors, with floats in float64."""

    @property
    def given(self):
        return {key: operand for key, operand in self.operands.items() if operand}


def perhaps(script, *shape, **options):
    return Operand(shape, **options) if script.chance(0.6) else None


def image(script, rank, channels, least=(1, 1, 1)):
    """Small, but with at least these spatial extents."""
    extents = (Free(f"d{at}", least[at] + script.between(0, 8 // rank)) for at in range(rank))
    return (Free("n", script.between(1, 2)), channels, *extents)


def several(script, count, low, high):
    return tuple(script.between(low, high) for _ in range(count))
