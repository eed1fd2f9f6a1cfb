"""Arithmetic on symbolic extents that leaves them short, so that they do not grow with depth."""

from __future__ import annotations

from typing import Any

from ..ir.arith.polynomial import Monomial, Terms, add, from_terms, normalize, terms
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
    even = _divided(terms(top), terms(bottom))
    return exact.restore(normalize(top // bottom) if even is None else from_terms(even))


def _divided(rest: Terms, divisor: Terms) -> Terms | None:
    """Long division of polynomials, if it leaves no remainder."""
    if not divisor:
        return None
    atoms = dict.fromkeys(atom for monomial in (*rest, *divisor) for atom in monomial)

    def powers(monomial: Monomial) -> list[int]:
        return [sum(each is atom for each in monomial) for atom in atoms]

    leader, whole = max(divisor, key=powers), from_terms(divisor)
    result: Terms = {}
    while rest:
        first = max(rest, key=powers)
        left = [a - b for a, b in zip(powers(first), powers(leader), strict=True)]
        scale, remainder = divmod(rest[first], divisor[leader])
        if remainder or min(left, default=0) < 0:
            return None
        factors = tuple(atom for atom, n in zip(atoms, left, strict=True) for _ in range(n))
        step = normalize(from_terms({factors: scale}))
        result, rest = add(result, terms(step)), add(rest, terms(step * whole), -1)
        if first in rest:  # the product was too long to be multiplied out
            return None
    return result
