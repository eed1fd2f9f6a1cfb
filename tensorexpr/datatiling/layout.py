"""Packed layouts: their shapes and sizes, and the conversion of arrays to and from them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..codegen.memory import Array, aligned_empty
from ..codegen.runtime.foreign import view_of
from ..codegen.runtime.packed import PackedArray
from ..codegen.signature import format_shape
from ..codegen.target import Target
from ..ir import dtypes
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.exact import evaluate, exact_constant
from ..ir.expr import Expr, Var, cast, lift
from ..ir.memory import Packing
from .contraction import Role, TensorAccess, kind_of

Size: TypeAlias = "int | Expr"


def tile_count(extent: Size, tile: int) -> Size:
    return extent if tile == 1 else evaluate((lift(extent) + (tile - 1)) // tile)


@dataclass(frozen=True, eq=False)
class OperandLayout:
    """How one tensor of a contraction lies in memory."""

    kind: str
    """One of lhs, rhs and result."""
    access: TensorAccess
    extents: Mapping[Role, Size]
    tiles: Mapping[Role, int]
    """The two tiled axes, in the order in which they are stored. Empty for the identity."""

    @property
    def is_identity(self) -> bool:
        """Whether the tensor stays as it was declared."""
        return not self.tiles

    @property
    def dtype(self) -> str:
        return self.access.tensor.dtype

    @property
    def roles(self) -> list[Role]:
        """The axes of the packed form, before tiling: those that are not tiled come first."""
        whole = (role for role in self.extents if role not in self.tiles)
        return [*(role for role in whole if kind_of(role) in ("batch", *self.tiles)), *self.tiles]

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        """Integers, or expressions where a size is symbolic."""
        if self.is_identity:
            return tuple(map(evaluate, self.access.tensor.shape))
        return self._packed_shape([self.extents[role] for role in self.roles])

    @property
    def nbytes(self) -> Size:
        """The exact size, padding included."""
        wide = (n if isinstance(n, int) else cast(n, "int64") for n in self.shape)
        total: Any = math.prod(wide, start=dtypes.itemsize(self.dtype))
        return total if isinstance(total, int) else evaluate(total)

    @property
    def packing(self) -> Packing:
        """What tells this layout from others of the same shape."""
        tiles = " by ".join(f"{size} {role}" for role, size in self.tiles.items())
        extents = tuple(lift(self.extents[role]) for role in self.roles)
        return Packing(f"the {self.kind} in tiles of {tiles}", extents)

    def is_padded(self, role: Role) -> bool:
        """Whether the last tile along a tiled axis may reach past its end."""
        size, extent = self.tiles[role], self.extents[role]
        return size > 1 and not (isinstance(extent, int) and extent % size == 0)

    def pack(self, array: Any) -> Array:
        """A copy of the tensor's values in this layout, padded with zeros."""
        plain = self._with_dtype(array, "pack")
        values = self._bind(plain.shape)
        if self.is_identity:
            return plain
        extents = self._known_extents(values, "pack")
        shape: Any = self._packed_shape(extents)
        packed = aligned_empty(shape, self.dtype, f"the packed {self.access.tensor.name}")
        *whole, rows, columns, height, width = shape
        padded = np.zeros((*whole, rows * height, columns * width), self.dtype)
        padded[tuple(map(slice, extents))] = self._used_part(plain, extents)
        packed[...] = padded.reshape(*whole, rows, height, columns, width).swapaxes(-3, -2)
        return PackedArray.of(packed, self.packing.form, extents)

    def unpack(self, array: Any) -> Array:
        """The values of a packed array, in the tensor's own order and without the padding."""
        packed = self._with_dtype(array, "unpack")
        if self.is_identity:
            self._bind(packed.shape)
            return packed
        extents = self._unpacked_extents(array)
        if packed.shape != (shape := self._packed_shape(extents)):
            raise ArgumentError(
                f"unpack: {self.access.tensor.name} has the packed shape {shape}, but the array "
                f"has shape {packed.shape}. Use the layout that packed it."
            )
        *whole, rows, columns, height, width = packed.shape
        padded = packed.swapaxes(-3, -2).reshape(*whole, rows * height, columns * width)
        size_of = dict(zip(self.roles, extents, strict=True))
        declared = zip(self.access.indexing_map, self.access.tensor.shape, strict=True)
        dimensions = (
            exact_constant(n) or (at + 1 if isinstance(at, int) else size_of[at])
            for at, n in declared
        )
        plain = np.zeros(tuple(dimensions), self.dtype)
        self._used_part(plain, extents)[...] = padded[tuple(map(slice, extents))]
        return plain

    def __repr__(self) -> str:
        form = "as declared" if self.is_identity else self.packing.form
        return f"{self.access.tensor.name}: {self.dtype}{list(self.shape)}, {form}"

    def _packed_shape(self, extents: Iterable[Size]) -> tuple[Size, ...]:
        pairs = zip(self.roles, extents, strict=True)
        return *(tile_count(n, self.tiles.get(role, 1)) for role, n in pairs), *self.tiles.values()

    def _with_dtype(self, array: Any, action: str) -> Array:
        view = view_of(f"{action}: {self.access.tensor.name}", array, is_output=False)
        try:
            plain = np.asarray(array if view is None else view)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ArgumentTypeError(
                f"{action}: the {type(array).__name__} given for {self.access.tensor.name} is not "
                f"an array ({error}). Pass a NumPy array of {self.dtype}."
            ) from None
        if plain.dtype.name != self.dtype:
            raise ArgumentTypeError(
                f"{action}: {self.access.tensor.name} has dtype {self.dtype}, but the array has "
                f"dtype {plain.dtype.name}. Use astype to make it {self.dtype}."
            )
        return plain

    def _bind(self, shape: tuple[int, ...]) -> dict[Var, int]:
        """The values of the variables, given the shape of an unpacked array. Checks it."""
        tensor = self.access.tensor
        pairs = list(zip(tensor.shape, shape, strict=False))
        values = {extent: found for extent, found in pairs if isinstance(extent, Var)}
        expected = ((evaluate(extent, values), found) for extent, found in pairs)
        if len(shape) != tensor.ndim or any(isinstance(n, int) and n != m for n, m in expected):
            raise ArgumentError(
                f"{tensor.name} has shape {format_shape(tensor.shape)}, but the array has shape "
                f"{shape}. Pass its values as they are declared."
            )
        return values

    def _known_extents(self, values: Mapping[Var, int], action: str) -> tuple[int, ...]:
        extents = []
        for role in self.roles:
            if not isinstance(extent := evaluate(self.extents[role], values), int):
                raise ArgumentError(
                    f"{action}: the size {role} of {self.access.tensor.name} is {extent}, which "
                    "does not follow from the array. Pass sizes= to specialize."
                )
            extents.append(extent)
        return tuple(extents)

    def _unpacked_extents(self, array: Any) -> tuple[int, ...]:
        if not isinstance(array, PackedArray) or not array.form:
            return self._known_extents({}, "unpack")
        declared = [self.extents[role] for role in self.roles]
        array.check(f"unpack: {self.access.tensor.name}", self.packing.form, declared)
        return array.extents

    def _used_part(self, plain: Array, extents: tuple[int, ...]) -> Array:
        """A view of the elements that the contraction touches, with an axis for each role."""
        size_of, own = dict(zip(self.roles, extents, strict=True)), self.access.roles
        part = plain[
            tuple(i if isinstance(i, int) else slice(size_of[i]) for i in self.access.indexing_map)
        ]
        missing = [role for role in self.roles if role not in own]
        part = part.reshape(*part.shape, *[1] * len(missing))
        part = part.transpose([[*own, *missing].index(role) for role in self.roles])
        if part.shape != extents:
            raise ArgumentError(
                f"{self.access.tensor.name} has shape {plain.shape}, but the contraction reads "
                f"{size_of} of it. Make the tensor as large as its axes."
            )
        return np.asarray(part)


@dataclass(frozen=True, eq=False)
class Layout:
    """The layouts of a contraction's three tensors on one target."""

    target: Target
    tile: tuple[int, int, int]
    """(M0, N0, K0)."""
    transposed: bool
    """Whether N is narrow, so that vectors run along M and the result is [N1, M1, N0, M0]."""
    lhs: OperandLayout
    rhs: OperandLayout
    result: OperandLayout

    @property
    def is_identity(self) -> bool:
        """Whether nothing is packed."""
        return self.result.is_identity

    @property
    def rows(self) -> OperandLayout:
        """The operand whose elements the micro-kernel broadcasts."""
        return self.rhs if self.transposed else self.lhs

    @property
    def columns(self) -> OperandLayout:
        """The operand that it loads as vectors."""
        return self.lhs if self.transposed else self.rhs

    @property
    def grid_roles(self) -> tuple[Role, Role]:
        """The axes of its rows and of its columns."""
        return ("N", "M") if self.transposed else ("M", "N")

    def __repr__(self) -> str:
        tile = "x".join(map(str, self.tile)) + ", transposed" * self.transposed
        title = "identity layout" if self.is_identity else f"tile {tile}"
        return f"{title} for {self.target}\n  {self.lhs}\n  {self.rhs}\n  {self.result}"
