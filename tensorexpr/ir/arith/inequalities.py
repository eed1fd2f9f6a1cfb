"""Conditions on indices, taken apart into inequalities of the form `constraint >= 0`."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from ..dtypes import INDEX
from ..expr import (
    FALSE,
    TRUE,
    Binary,
    Expr,
    Not,
    Select,
    all_of,
    cast,
    constant,
    index,
    logical_not,
    maximum,
    minimum,
)
from .polynomial import from_terms, normalize, simplify_node, subtract, terms

_MAX_CONSTRAINTS = 32


def within(value: Expr, first: Expr, last: Expr) -> Expr:
    return normalize(value.equal(first) if first is last else (first <= value) & (value <= last))


def in_shape(indices: tuple[Expr, ...], shape: tuple[Expr, ...]) -> Expr:
    return in_ranges(indices, [(index(0), extent) for extent in shape])


def in_ranges(indices: Sequence[Expr], ranges: Iterable[tuple[Expr, Expr]]) -> Expr:
    pairs = zip(indices, ranges, strict=True)
    return normalize(all_of((start <= at) & (at < stop) for at, (start, stop) in pairs))


def range_length(start: Expr, stop: Expr) -> Expr:
    """An int64 from 0 to 2⁶², even where `stop - start` would wrap in the type of the ends."""
    first, last = cast(start, "int64"), cast(stop, "int64")
    length = cast(maximum(last, first), "uint64") - cast(first, "uint64")
    return cast(minimum(length, constant(1 << 62, "uint64")), "int64")


def precedes(a: Sequence[Expr], b: Sequence[Expr], or_equal: bool = True) -> Expr:
    """Whether the point `a` comes before `b` in row-major order."""
    result = a[-1] <= b[-1] if or_equal else a[-1] < b[-1]
    for x, y in reversed(list(zip(a[:-1], b[:-1], strict=True))):
        result = (x < y) | (x.equal(y) & result)
    return normalize(result)


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """Conditions that all hold exactly when `condition` does."""
    pending, seen = [condition], {TRUE}
    while pending:
        if (term := pending.pop()) in seen:
            continue
        seen.add(term)
        match term:
            case Binary("&", a, b):
                pending += [b, a]
            case Select(a, b, otherwise) if otherwise is FALSE:
                pending += [b, a]
            case Not(Binary("|", a, b)):
                pending += [simplify_node(logical_not(b)), simplify_node(logical_not(a))]
            case Not(Binary("!=", a, b)) if a.dtype == INDEX:
                yield Binary("==", a, b)
            case _:
                yield term


def as_constraint(comparison: Expr) -> Expr | None:
    """What is at least 0 exactly when this `<` or `<=` of indices holds."""
    match comparison:
        case Binary("<" | "<=" as op, a, b) if a.dtype == INDEX:
            return simplify_node(from_terms(subtract(b, a, -(op == "<"))))
    return None


def branch(constraint: Expr, kept: Container[Expr] = ()) -> tuple[bool, Expr, Expr] | None:
    """Takes a min or max out of `constraint >= 0`: whether both halves must hold, and they.

    Those in `kept` stay.
    """
    polynomial = terms(constraint)
    for monomial, scale in polynomial.items():
        match monomial:
            case (Binary("min" | "max" as op, a, b),) if monomial[0] not in kept:
                rest = from_terms({m: c for m, c in polynomial.items() if m is not monomial})
                left, right = (simplify_node(rest + simplify_node(side * scale)) for side in (a, b))
                return (op == "min") == (scale > 0), left, right
    return None


def split_constraint(constraint: Expr) -> list[Expr]:
    """Constraints that together mean this one, with as few min and max as can be."""
    pending, found = [constraint], list[Expr]()
    while pending:
        term = pending.pop()
        parts = branch(term)
        if parts and parts[0] and len(pending) + len(found) < _MAX_CONSTRAINTS:
            pending += parts[1:]
        else:
            found.append(term)
    return found


def nonnegative(constraint: Expr) -> Expr:
    """`constraint >= 0`, written with positive terms on both sides."""
    left = from_terms({monomial: -c for monomial, c in terms(constraint).items() if c < 0})
    right = from_terms({monomial: c for monomial, c in terms(constraint).items() if c > 0})
    if terms(constraint).get((), 0) == -1:
        return simplify_node(Binary("<", simplify_node(left - 1), right))
    return simplify_node(Binary("<=", left, right))
