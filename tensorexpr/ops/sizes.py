"""Arithmetic on symbolic extents that leaves them short, so that they do not grow with depth."""

from __future__ import annotations

from typing import Any

from ..ir.arith.polynomial import exact_quotient, normalize
from ..ir.expr import Expr, lift
from ..tensor.exact_terms import ExactTerms


def simplest(extent: Any) -> Expr:
    """With like terms collected: `n + 2 - 3 + 1` is `n` itself."""
    exact = ExactTerms()
    return exact.restore(normalize(exact.index(lift(extent))))


def quotient(total: Any, divisor: Any) -> Expr:
    """`total // divisor`, with no division left if it comes out even at all sizes."""
    exact = ExactTerms()
    top, bottom = (normalize(exact.index(lift(each))) for each in (total, divisor))
    even = exact_quotient(top, bottom)
    return exact.restore(normalize(top // bottom) if even is None else even)
