"""What is known of extents when an operator is defined, and what its kernel has to test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.arith.polynomial import normalize
from ..ir.dtypes import INDEX
from ..ir.errors import ArgumentError
from ..ir.exact import ExactIndices, exact_constant
from ..ir.expr import Const, Expr, cast, lift
from .axis import INFERRED, check_has_value
from .tensor import Tensor


def known(extent: Any) -> int | None:
    """The extent's value, if it is the same at all sizes."""
    return exact_constant(lift(extent))


def constant_shape(tensor: Tensor) -> tuple[int, ...]:
    """Of a tensor whose extents are all known."""
    return tuple(known(extent) or 0 for extent in tensor.shape)


def difference(a: Any, b: Any) -> int | None:
    """`a - b`, if it is the same at all sizes."""
    exact = ExactIndices(lambda var: cast(var, INDEX))
    result = normalize(exact.index(lift(a)) - exact.index(lift(b)))
    return int(result.value) if isinstance(result, Const) else None


class Preconditions:
    """What an operator needs of its extents, each need with the diagnostic to give if it fails.

    A need that the sizes do not affect is settled at once. The others are tested on entry.
    """

    def __init__(self) -> None:
        self._open: dict[Expr, str] = {}

    def equal(self, a: Any, b: Any, diagnostic: str) -> None:
        if (gap := difference(a, b)) is None:
            self._open.setdefault(lift(a).equal(b), diagnostic)
        elif gap:
            raise ArgumentError(f"{diagnostic}.")

    def at_least(self, a: Any, b: Any, diagnostic: str) -> None:
        if (gap := difference(a, b)) is None:
            self._open.setdefault(lift(a) >= b, diagnostic)
        elif gap < 0:
            raise ArgumentError(f"{diagnostic}.")

    def common_extent(self, extents: Sequence[Expr], diagnostic: str) -> Expr:
        """The one extent that all must have: a constant if there is one."""
        extents = [extent for extent in extents if extent is not INFERRED] or extents
        common = min(extents, key=lambda extent: known(extent) is None)
        for extent in extents:
            self.equal(common, extent, diagnostic)
        return common

    def attached_to(self, tensor: Tensor) -> Tensor:
        for condition in self._open:
            check_has_value(condition, f"stage {tensor.op.name}")
        tensor.op.preconditions = {**tensor.op.preconditions, **self._open}
        return tensor
