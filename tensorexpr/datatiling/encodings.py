"""Encodings: the role of each operand of a contraction, which a target turns into a layout."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ..codegen.target import Target, resolve_target
from ..ir import dtypes
from ..ir.errors import ArgumentError
from ..ir.exact import evaluate
from ..ir.expr import Cast, Read, Var, maximum, variables
from ..tensor.constant import has_seven_bits
from ..tensor.sizes import given_sizes
from ..tensor.tensor import Tensor
from .contraction import LARGEST_NARROW_SIZE, Contraction, Role, TensorAccess, recognize
from .epilogues import find_contraction
from .layout import Layout, OperandLayout, Size
from .register_tiles import register_tile

_ROUNDED_DIMENSION = 32
_NO_TAILS = 840
"""A size that every likely tile divides. Packed operands are padded, so they have no tails."""
_KINDS = ("lhs", "rhs", "result")


def encoding(tensor: Tensor) -> Encoding:
    """The encoding of a matrix product, or of a cast of one. Anything else is refused."""
    match getattr(getattr(tensor, "op", None), "body", None):
        case [Cast(_, Read())]:  # as when float16 operands are multiplied in float32
            return Encoding(find_contraction(tensor))
    return Encoding(recognize(tensor))


class Encoding:
    """What a contraction is, before any target is known."""

    op_type = "matmul"

    def __init__(self, contraction: Contraction) -> None:
        self.contraction = contraction
        self.lhs, self.rhs, self.result = (OperandEncoding(self, at) for at in range(3))

    @property
    def element_types(self) -> tuple[str, str, str]:
        """Those of the lhs and the rhs before any cast, and of the result."""
        return self.lhs.dtype, self.rhs.dtype, self.result.dtype

    @property
    def user_indexing_maps(self) -> tuple[tuple[Role | int, ...], ...]:
        """For the lhs, the rhs and the result, the axis that indexes each dimension."""
        return tuple(each.access.indexing_map for each in (self.lhs, self.rhs, self.result))

    @property
    def iteration_sizes(self) -> tuple[int | None, int | None, int | None]:
        """(M, N, K), with None for a symbolic size and 1 for a missing axis."""
        total = self.contraction.total
        return total("M"), total("N"), total("K")

    @property
    def narrow_m(self) -> int | None:
        """M rounded up to a power of two, if it is at most 16 and no larger than N."""
        m, n = map(self.contraction.size, "MN")
        return None if m is not None and n is not None and n < m else _rounded_if_narrow(m)

    @property
    def narrow_n(self) -> int | None:
        """N rounded up to a power of two, if it is at most 16 and smaller than M."""
        return None if self.narrow_m else _rounded_if_narrow(self.contraction.size("N"))

    @property
    def round_dims_to(self) -> tuple[int, int, int]:
        """IREE's older hint: what M, N and K were padded to before tiles were known."""
        full = _ROUNDED_DIMENSION
        return self.narrow_m or full, self.narrow_n or full, full

    def specialize(
        self,
        target: str | Target = "native",
        tile: tuple[int, int, int] | None = None,
        sizes: Mapping[Any, int] | None = None,
    ) -> Layout:
        """The packed layouts on `target`.

        `tile` replaces the target's full (M0, N0, K0), and is then narrowed. `sizes` gives values
        to symbolic sizes in shapes, by variable or by name; it does not change the tile.
        """
        machine, narrow = resolve_target(target), self.narrow_m or self.narrow_n
        rows, columns, depth = self._own_tile(machine) if tile is None else _checked_tile(tile)
        while narrow and rows > narrow:
            rows //= 2
        m, n = (columns, rows) if self.narrow_n else (rows, columns)
        result: dict[Role, int] = {"N": n, "M": m} if self.narrow_n else {"M": m, "N": n}
        tiles: list[dict[Role, int]] = [{"M": m, "K": depth}, {"N": n, "K": depth}, result]
        return self._layout(machine, (m, n, depth), tiles, _checked_sizes(self.contraction, sizes))

    def _own_tile(self, target: Target) -> tuple[int, int, int]:
        """As (rows, columns, depth)."""
        narrow = self.narrow_m or self.narrow_n
        # A product may need a register of its own, but 8 or 16 rows gain more by a wider tile.
        registers = target.registers - (1 if narrow in (8, 16) else 2)
        rows, vectors = register_tile(registers, narrow or _NO_TAILS, _NO_TAILS)
        lanes = target.vector_bytes // max(dtypes.itemsize(self.result.dtype), 4)
        if wide := self.contraction.size("M" if self.narrow_n else "N"):
            panels = math.ceil(wide / (vectors * lanes))
            vectors = math.ceil(wide / (panels * lanes))  # as many panels, with less padding
        dot = target.dot_instruction(
            *self.element_types, not self.narrow_n and has_seven_bits(self.rhs.tensor)
        )
        return rows, vectors * lanes, dot.depth if dot else 1

    def identity(self, target: str | Target = "native") -> Layout:
        """The layout that leaves all three tensors as they are declared."""
        return self._layout(resolve_target(target), (1, 1, 1), [{}, {}, {}], {})

    def _layout(
        self,
        target: Target,
        tile: tuple[int, int, int],
        tiles: list[dict[Role, int]],
        sizes: Mapping[Var, int],
    ) -> Layout:
        extents: dict[Role, Size] = {"M": 1, "N": 1}
        extents |= {role: evaluate(n, sizes) for role, n in self.contraction.extents.items()}
        operands = zip(_KINDS, (self.lhs, self.rhs, self.result), tiles, strict=True)
        layouts = (OperandLayout(kind, each.access, extents, own) for kind, each, own in operands)
        return Layout(target, tile, self.narrow_n is not None, *layouts)

    def __repr__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.iteration_sizes)
        return f"Encoding({self.result} = {self.lhs} * {self.rhs}, iteration_sizes=({sizes}))"


@dataclass(frozen=True, eq=False)
class OperandEncoding:
    """The role of one tensor: `operand_index` is 0 for the lhs, 1 the rhs, and 2 the result."""

    encoding: Encoding
    operand_index: int

    @property
    def access(self) -> TensorAccess:
        contraction = self.encoding.contraction
        return (contraction.lhs, contraction.rhs, contraction.result)[self.operand_index]

    @property
    def tensor(self) -> Tensor:
        return self.access.tensor

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    def nbytes(
        self,
        targets: str | Target | Iterable[str | Target | Layout] = "native",
        tile: tuple[int, int, int] | None = None,
        sizes: Mapping[Any, int] | None = None,
    ) -> Size:
        """The size of a buffer that can hold this operand for any of the targets or layouts."""
        totals: list[Any] = []
        is_list = isinstance(targets, Iterable) and not isinstance(targets, str)
        listed: Any = targets if is_list else [targets]
        values = _checked_sizes(self.encoding.contraction, sizes)
        for each in listed:
            layout = each if isinstance(each, Layout) else self.encoding.specialize(each, tile)
            operand = (layout.lhs, layout.rhs, layout.result)[self.operand_index]
            if operand.access.tensor is not self.tensor:
                raise ArgumentError(
                    f"nbytes of {self.tensor.name} is given a layout of another contraction, which "
                    f"holds {operand}. Use this encoding's own specialize."
                )
            totals.append(evaluate(operand.nbytes, values))
        if not totals:
            raise ArgumentError(f"nbytes of {self.tensor.name} is given no target. List some.")
        largest: Size = evaluate(reduce(maximum, totals))
        return largest

    def __repr__(self) -> str:
        return f"{self.tensor.name}: {self.dtype}[{', '.join(map(str, self.access.indexing_map))}]"


def _rounded_if_narrow(size: int | None) -> int | None:
    if size is None or size > LARGEST_NARROW_SIZE:
        return None
    return 1 << max(size - 1, 0).bit_length()


def _checked_tile(tile: Any) -> tuple[int, int, int]:
    if not (
        isinstance(tile, tuple | list)
        and len(tile) == 3
        and all(isinstance(size, numbers.Integral) and int(size) > 0 for size in tile)
    ):
        raise ArgumentError(f"the tile is {tile!r}. Pass three positive integers, (M0, N0, K0).")
    return int(tile[0]), int(tile[1]), int(tile[2])


def _checked_sizes(contraction: Contraction, sizes: Any) -> dict[Var, int]:
    values = given_sizes(sizes, variables(*contraction.extents.values()))
    if any(size < 0 for size in values.values()):
        raise ArgumentError(f"sizes is {sizes!r}. Map each te.var to an integer of 0 or more.")
    return values
