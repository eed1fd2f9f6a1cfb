"""Indices that are the digits of one position, as those of a reshape are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..ir.expr import Binary, Expr, lift
from ..tensor.extents import difference


class _Digit(NamedTuple):
    """`position // weight % radix`. The first digit has no radix."""

    dimension: int
    weight: Expr
    radix: Expr | None


def equations(
    indices: Sequence[Expr], element: Sequence[Expr]
) -> tuple[list[tuple[Expr, Expr]], list[Expr]]:
    """Pairs that are equal, and conditions that hold, just where `indices` are `element`.

    All the digits of a position become one pair, which has no division.
    """
    numbers: dict[Expr, list[_Digit]] = defaultdict(list)
    for at, index in enumerate(indices):
        match index:
            case Binary("%", Binary("//", position, weight), radix):
                numbers[position].append(_Digit(at, weight, radix))
            case Binary("%", position, radix):
                numbers[position].append(_Digit(at, lift(1), radix))
            case Binary("//", position, weight):
                numbers[position].append(_Digit(at, weight, None))
            case _:
                numbers[index].append(_Digit(at, lift(1), None))
    pairs, limits = dict(enumerate(zip(indices, element, strict=True))), []
    for position, digits in numbers.items():
        if len(digits) > 1 and (number := _whole_number(digits)):
            total = sum((element[each.dimension] * each.weight for each in number), lift(0))
            for at, _, base in number:
                del pairs[at]
                limits += [] if base is None else [element[at] >= 0, element[at] < base]
            pairs[number[0].dimension] = position, total
    return list(pairs.values()), limits


def _whole_number(digits: Sequence[_Digit]) -> list[_Digit] | None:
    """Those that spell a position, from the last to the first."""
    left, number, weight = sorted(digits, key=lambda each: each.radix is None), [], lift(1)
    while fitting := [at for at, each in enumerate(left) if difference(each.weight, weight) == 0]:
        number.append(digit := left.pop(fitting[0]))
        if digit.radix is None:
            return number
        weight = weight * digit.radix
    return None
