"""Buffers, and the expressions that touch them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from . import dtypes
from .arith.polynomial import normalize
from .expr import Const, Expr, index, variables

Storage: TypeAlias = Literal["memory", "register", "stack", "heap"]

ALIGNMENT = 64
"""The bytes of a cache line, and of the widest vector. Every buffer of ours starts on one."""


class Packing(NamedTuple):
    """What a packed argument holds, which its shape alone does not tell."""

    form: str
    """Its role and its tiles, in words."""
    extents: tuple[Expr, ...]
    """Its sizes before padding."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Dense row-major memory. One in a register has no dimensions, and may have lanes."""

    name: str
    dtype: str
    shape: tuple[Expr, ...]
    lanes: int = 1
    copy_of: Buffer | None = None
    """The buffer of the loop nest that a pass replaced with this one."""
    packing: Packing | None = None
    has_seven_bits: bool = False
    """Whether it holds int8 from -64 to 64 only."""

    @property
    def original(self) -> Buffer:
        return self.copy_of or self

    def reshaped(self, shape: tuple[Expr, ...]) -> Buffer:
        """A new buffer that stands for this one."""
        return Buffer(self.name, self.dtype, shape, self.lanes, self.original)

    @property
    def size(self) -> Expr:
        return product(self.shape)

    @property
    def constant_bytes(self) -> int | None:
        size = self.size
        return size.value * dtypes.itemsize(self.dtype) if isinstance(size, Const) else None

    def offset(self, indices: Sequence[Expr]) -> Expr:
        return linearize(indices, self.shape)


def product(factors: Sequence[Expr]) -> Expr:
    result: Expr = index(1)
    for factor in factors:
        result = result * factor
    return normalize(result)


def linearize(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The row-major position of an element."""
    position: Expr = index(0)
    for coordinate, extent in zip(indices, shape, strict=True):
        position = position * extent + coordinate
    return normalize(position)


@dataclass(frozen=True, eq=False, repr=False)
class Load(Expr):
    """One element, or the whole of a register. After flattening there is at most one index."""

    symbol_field: ClassVar[str] = "buffer"
    buffer: Buffer
    indices: tuple[Expr, ...]

    def _result_dtype(self) -> str:
        return self.buffer.dtype

    def _result_lanes(self) -> int:
        return self.buffer.lanes


@dataclass(frozen=True, eq=False, repr=False)
class Address(Expr):
    """A pointer into a buffer. For a Python callback, the array of `shape` that starts there."""

    symbol_field: ClassVar[str] = "buffer"
    buffer: Buffer
    offset: Expr
    shape: tuple[Expr, ...]

    def _result_dtype(self) -> str:
        return dtypes.HANDLE


@dataclass(frozen=True, eq=False)
class Failure:
    """A way for a kernel to fail. `{0}`, `{1}`, ... in the message stand for `values`."""

    kind: Literal["index", "value"]
    message: str
    values: tuple[Expr, ...] = ()


def size_failure(kind: str, text: str, condition: Expr) -> Failure:
    """A failure that shows the sizes on which `condition` depends."""
    sizes = tuple(variables(condition))
    values = ", ".join(f"{as_literal(var.name)} = {{{at}}}" for at, var in enumerate(sizes))
    message = f"with {values}, {as_literal(text)}"
    return Failure("index" if kind == "index" else "value", message, sizes)


def as_literal(text: str) -> str:
    """`text` as a part of a failure's message."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True, eq=False, repr=False)
class Fail(Expr):
    """Records a failure and gives zero. The kernel runs on, and reports it when it returns."""

    impure: ClassVar[bool] = True
    dtype: str
    failure: Failure


def line_length(dtype: str) -> int:
    """How many elements a cache line holds."""
    return ALIGNMENT // dtypes.itemsize(dtype)
