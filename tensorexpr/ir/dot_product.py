"""The vector operation behind x86's VNNI and pmaddwd, and Arm's sdot."""

from __future__ import annotations

from dataclasses import dataclass

from . import dtypes
from .expr import Expr


@dataclass(frozen=True, eq=False, repr=False)
class DotProduct(Expr):
    """Adds to each int32 lane of `start` the products of the elements that lie in its 32 bits.

    `a` and `b` both hold bytes of either sign, or both int16. One that is only 32 bits long is
    shared by all lanes. The products are exact, and the sum wraps.
    """

    a: Expr
    b: Expr
    start: Expr

    @property
    def depth(self) -> int:
        """How many products go into a lane."""
        return 32 // dtypes.bits(self.a.dtype)
