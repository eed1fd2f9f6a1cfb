"""Inverts a map of indices that permutes, reverses, splits and fuses dimensions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir.arith.polynomial import from_terms, normalize, terms
from ..ir.expr import Binary, Expr, index, mentions
from ..ir.memory import product

_ZERO, _ONE = index(0), index(1)


class NotInvertible(Exception):
    """Holds the cause, for the caller to word an error."""


class _Digit(NamedTuple):
    """(source // weight) % count."""

    source: Expr
    weight: Expr
    count_: Expr


class _Term(NamedTuple):
    """One digit of a sum, with the weight that it has there."""

    digit: _Digit
    weight: Expr
    is_reversed: bool


class IndexMap:
    """Indices of the given extents, and new indices computed from them. All are exact."""

    def __init__(self, extents: Mapping[Expr, Expr], results: Sequence[Expr]) -> None:
        self._extents, self._results = extents, results
        self.shape = [self._extent(result) for result in results]
        if product(self.shape) is not product(list(extents.values())):
            raise NotInvertible(f"the new shape {self.shape} has another number of elements")

    def inverse(self, new_indices: Sequence[Expr]) -> dict[Expr, Expr]:
        """Each old index, in terms of the new ones."""
        solved = {old: _ZERO for old, extent in self._extents.items() if extent is _ONE}
        found: dict[Expr, dict[Expr, tuple[Expr, Expr]]] = defaultdict(dict)
        pending = list(zip(self._results, new_indices, strict=True))
        while pending:
            total, value = pending.pop()
            parts = self._terms(total)
            for part in parts:
                source, weight, count = part.digit
                own = value // part.weight if part is parts[-1] else value // part.weight % count
                found[source][weight] = count, count - 1 - own if part.is_reversed else own
                if (whole := self._joined(source, found[source])) is None:
                    continue
                if source in self._extents:
                    solved[source] = whole
                else:
                    pending.append((source, whole))
        for old in self._extents:
            if old not in solved:
                raise NotInvertible(f"{old} cannot be recovered from the new indices")
        return solved

    def _joined(self, source: Expr, digits: Mapping[Expr, tuple[Expr, Expr]]) -> Expr | None:
        weight, total = _ONE, _ZERO
        while weight in digits:
            count, value = digits[weight]
            weight, total = normalize(weight * count), total + value * weight
        return normalize(total) if weight is self._extent(source) else None

    def _extent(self, total: Expr) -> Expr:
        return product([part.digit.count_ for part in self._terms(total)])

    def _terms(self, total: Expr) -> list[_Term]:
        """A sum as a number in mixed radix, the least digit first."""
        scales: dict[Expr, Expr] = defaultdict(lambda: _ZERO)
        for monomial, coefficient in terms(total).items():
            moving = [atom for atom in monomial if mentions(atom, *self._extents)]
            if len(moving) > 1:
                raise NotInvertible(f"{total} multiplies indices")
            sizes = tuple(atom for atom in monomial if not mentions(atom, *self._extents))
            key = moving[0] if moving else _ONE
            scales[key] = normalize(scales[key] + from_terms({sizes: coefficient}))
        offset = scales.pop(_ONE, _ZERO)
        digits = [(self._digit(atom), scale) for atom, scale in scales.items()]
        waiting = {scale: digit for digit, scale in digits if digit.count_ is not _ONE}
        parts, weight = list[_Term](), _ONE
        while digit := waiting.get(weight) or waiting.get(normalize(-weight)):
            parts.append(_Term(digit, weight, weight not in waiting))
            if parts[-1].is_reversed:
                offset = normalize(offset - weight * (digit.count_ - 1))
            weight = normalize(weight * digit.count_)
        if offset is not _ZERO or len(parts) < sum(d.count_ is not _ONE for d, _ in digits):
            raise NotInvertible(f"{total} skips or repeats positions")
        return parts

    def _digit(self, atom: Expr) -> _Digit:
        if atom in self._extents:
            return _Digit(atom, _ONE, self._extents[atom])
        if not isinstance(atom, Binary) or atom.op not in ("//", "%"):
            raise NotInvertible(f"{atom} is not made of +, -, *, // and %")
        if isinstance(atom.a, Binary) and atom.a.op in ("//", "%"):
            source, weight, count = self._digit(atom.a)
        else:
            source, weight, count = atom.a, _ONE, self._extent(atom.a)
        if normalize(count % atom.b) is not _ZERO:
            raise NotInvertible(f"in {atom}, {atom.b} does not divide the extent {count}")
        if atom.op == "%":
            return _Digit(source, weight, atom.b)
        return _Digit(source, normalize(weight * atom.b), normalize(count // atom.b))
