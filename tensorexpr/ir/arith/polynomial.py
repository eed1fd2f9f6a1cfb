"""A normal form for index arithmetic: a sum of integer multiples of products of atoms.

An atom is anything but +, - and *. Since nodes are interned, indices that are equal as
polynomials become one object. What needs the ranges of variables is done in `bounds`.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from .. import dtypes
from ..dtypes import BOOL, INDEX
from ..expr import (
    COMPARISONS,
    FALSE,
    FOLD,
    TRUE,
    Binary,
    Cast,
    Const,
    Expr,
    Not,
    Select,
    Var,
    all_of,
    any_of,
    binary,
    cast,
    index,
    logical_not,
    mentions,
    select,
)
from ..node import postorder

Monomial: TypeAlias = tuple[Expr, ...]
Terms: TypeAlias = dict[Monomial, int]

_RING = frozenset("+-*")
_MAX_PRODUCT_TERMS = 256
# Cached on the node, so that they live as long as it does.
_TERMS, _ORDER, _SIMPLIFIED, _NORMAL = "_terms", "_order", "_simplified", "_normal"


def _is_ring_operation(expr: Expr) -> bool:
    return isinstance(expr, Binary) and expr.op in _RING and expr.dtype == INDEX


def terms(expr: Expr) -> Terms:
    """The coefficient of each monomial; the constant is under `()`. Do not modify the result."""
    known: Terms | None = expr.__dict__.get(_TERMS)
    if known is not None:
        return known
    if isinstance(expr, Const):
        return {(): expr.value} if expr.value else {}
    if not _is_ring_operation(expr):
        return {(expr,): 1}
    for part in postorder([expr], operands=_unexpanded) if _unexpanded(expr) else [expr]:
        assert isinstance(part, Binary)
        known = part.__dict__[_TERMS] = _combine(part)
    assert known is not None
    return known


def _unexpanded(expr: Expr) -> list[Expr]:
    return [o for o in expr.operands if _TERMS not in o.__dict__ and _is_ring_operation(o)]


def _combine(expr: Binary) -> Terms:
    a, b = terms(expr.a), terms(expr.b)
    if expr.op != "*":
        return add(a, b, 1 if expr.op == "+" else -1)
    if isinstance(expr.b, Const):
        return add({}, a, expr.b.value)
    if len(a) * len(b) > _MAX_PRODUCT_TERMS or _degree(a) + _degree(b) > _MAX_PRODUCT_TERMS:
        return {(expr,): 1}
    return _multiply(a, b)


def _degree(polynomial: Terms) -> int:
    return max(map(len, polynomial), default=0)


def add(a: Terms, b: Terms, scale: int = 1) -> Terms:
    """The terms of `a + scale * b`."""
    total = dict(a)
    for monomial, coefficient in b.items():
        if value := total.get(monomial, 0) + scale * coefficient:
            total[monomial] = value
        else:
            total.pop(monomial, None)
    return total


def _multiply(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for left, scale in a.items():
        row = {tuple(sorted(left + right, key=_order)): value for right, value in b.items()}
        total = add(total, row, scale)
    return total


def _order(atom: Expr) -> tuple[int, str]:
    """Sorts atoms by their newest variable, so that outer loops come first."""
    if _ORDER not in atom.__dict__:
        for part in postorder(
            [atom], operands=lambda p: () if _ORDER in p.__dict__ else p.operands
        ):
            if _ORDER not in part.__dict__:
                inner = [operand.__dict__[_ORDER] for operand in part.operands]
                label = "".join(str(f) for f in part.fields() if isinstance(f, str | int))
                part.__dict__[_ORDER] = (
                    (part.serial, "")
                    if isinstance(part, Var)
                    else (
                        max((serial for serial, _ in inner), default=-1),
                        (label + "".join(text for _, text in inner))[:64],
                    )
                )
    result: tuple[int, str] = atom.__dict__[_ORDER]
    return result


def from_terms(polynomial: Terms) -> Expr:
    """The expression with these terms: those added, then those subtracted, then the constant."""

    def position(monomial: Monomial) -> Any:
        return polynomial[monomial] < 0, [_order(atom) for atom in reversed(monomial)]

    monomials = list(filter(None, polynomial))
    if len(monomials) > 1:
        monomials.sort(key=position)
    offset = polynomial.get((), 0)
    result: Expr | None = None
    if not monomials or (polynomial[monomials[0]] < 0 and offset > 0):
        result, offset = index(offset), 0
    for monomial in monomials:
        scale = polynomial[monomial]
        term = _product(monomial, scale if result is None else abs(scale))
        result = term if result is None else Binary("+" if scale > 0 else "-", result, term)
    assert result is not None
    if offset:
        result = Binary("+" if offset > 0 else "-", result, index(abs(offset)))
    if _TERMS not in result.__dict__ and _is_ring_operation(result):
        result.__dict__[_TERMS] = {m: c for m, c in polynomial.items() if c}
    return result


def _product(atoms: Monomial, scale: int) -> Expr:
    result = atoms[0]
    for factor in atoms[1:]:
        result = Binary("*", result, factor)
    return result if scale == 1 else Binary("*", result, index(scale))


def subtract(a: Expr, b: Expr, offset: int = 0) -> Terms:
    """The terms of `a - b + offset`."""
    gap = add(terms(a), terms(b), -1)
    return add(gap, {(): offset}) if offset else gap


def difference(a: Expr, b: Expr) -> int | None:
    """`a - b`, if that is a constant."""
    rest = subtract(a, b)
    return rest.get((), 0) if len(rest) == (() in rest) else None


def split_constant(expr: Expr) -> tuple[Expr, int]:
    polynomial = dict(terms(expr))
    offset = polynomial.pop((), 0)
    return from_terms(polynomial), offset


def linear_in(expr: Expr, var: Var) -> tuple[Expr, Expr] | None:
    """(stride, base) such that `expr` is `stride * var + base`, with neither holding `var`."""
    stride: Terms = {}
    base: Terms = {}
    for monomial, coefficient in terms(expr).items():
        others = tuple(atom for atom in monomial if atom is not var)
        if len(others) < len(monomial) - 1 or any(mentions(atom, var) for atom in others):
            return None
        (base if len(others) == len(monomial) else stride)[others] = coefficient
    return from_terms(stride), from_terms(base)


def constant_stride(expr: Expr, var: Var) -> tuple[int, Expr] | None:
    """As `linear_in`, where the stride is a constant."""
    match linear_in(expr, var):
        case (Const(stride), base):
            return stride, base
    return None


def is_affine(expr: Expr) -> bool:
    """Whether it is made of indices, and multiplies and divides them only by constants."""

    def is_plain(node: Expr) -> bool:
        if isinstance(node, Binary) and node.op in ("*", "//", "%"):
            return isinstance(node.b, Const) and node.dtype == INDEX
        return isinstance(node, Binary | Const | Var | Select | Not) and node.dtype in (INDEX, BOOL)

    return all(map(is_plain, postorder([expr])))


def normalize(expr: Expr) -> Expr:
    """`expr` with all its index arithmetic in normal form."""
    if not expr.operands or _NORMAL in expr.__dict__:
        return expr
    rebuilt: dict[Expr, Expr] = {}

    def settled(node: Expr) -> Expr:
        result = simplify_node(rebuilt[node]) if node in rebuilt else node
        if result is node:
            node.__dict__[_NORMAL] = True
        return result

    for node in postorder([expr], operands=_unsettled_operands):
        # A sum is put in order once, as a whole, and not each of its partial sums.
        is_sum = _is_ring_operation(node)
        parts = [
            rebuilt.get(each, each) if is_sum and _is_ring_operation(each) else settled(each)
            for each in node.operands
        ]
        rebuilt[node] = node.with_operands(parts)
    return settled(expr)


def _unsettled_operands(expr: Expr) -> list[Expr]:
    return [each for each in expr.operands if each.operands and _NORMAL not in each.__dict__]


def ceil_div(a: Expr, b: Expr) -> Expr:
    return normalize((a + b - 1) // b)


def exact_quotient(dividend: Expr, divisor: Expr) -> Expr | None:
    """By long division of polynomials, if that leaves no remainder."""
    rest, parts = terms(dividend), terms(divisor)
    if not parts:
        return None
    atoms = dict.fromkeys(atom for monomial in (*rest, *parts) for atom in monomial)

    def powers(monomial: Monomial) -> list[int]:
        return [sum(each is atom for each in monomial) for atom in atoms]

    leader = max(parts, key=powers)
    result: Terms = {}
    while rest:
        first = max(rest, key=powers)
        left = [a - b for a, b in zip(powers(first), powers(leader), strict=True)]
        scale, remainder = divmod(rest[first], parts[leader])
        if remainder or min(left, default=0) < 0:
            return None
        factors = tuple(atom for atom, n in zip(atoms, left, strict=True) for _ in range(n))
        step = normalize(from_terms({factors: scale}))
        result, rest = add(result, terms(step)), add(rest, terms(step * divisor), -1)
        if first in rest:  # the product was too long to be multiplied out
            return None
    return normalize(from_terms(result))


def simplify_node(expr: Expr) -> Expr:
    """One node in normal form, given that its operands are. Float arithmetic stays as written."""
    if not expr.operands or _SIMPLIFIED in expr.__dict__:
        return expr
    result = _simplified(expr)
    if result is expr:
        expr.__dict__[_SIMPLIFIED] = True
    return result


def _simplified(expr: Expr) -> Expr:
    if _is_ring_operation(expr):
        result = from_terms(_rejoin_digits(terms(expr)))
        if _is_ring_operation(result):
            result.__dict__[_SIMPLIFIED] = True
        return result
    match expr:
        case Binary(op, a, b) if a.dtype == INDEX:
            return _simplified_index_operation(expr, op, a, b)
        case Binary("&" | "|" as op, a, b) if a.dtype == BOOL and a.lanes == 1:
            return _simplified_connective(expr, op, a, b)
        case Binary(op, Const() as a, Const() as b) if not dtypes.is_float(expr.dtype):
            return binary(op, a, b)
        case Not(Binary("<" | "<=" as op, a, b)) if a.dtype == INDEX:
            return Binary("<=" if op == "<" else "<", b, a)
        case Not(a):
            return logical_not(a)
        case Select(condition, a, b):
            return a if a is b and a.dtype == INDEX else select(condition, a, b)
        case Cast(dtype, Const() as value):
            return cast(value, dtype)
    return expr


def _simplified_connective(expr: Expr, op: str, a: Expr, b: Expr) -> Expr:
    if a is not b and not isinstance(a, Const) and not isinstance(b, Const):
        return expr
    folded = all_of((a, b)) if op == "&" else any_of((a, b))
    if isinstance(folded, Const) and any(part.impure for part in postorder([expr])):
        return expr
    return folded


def _simplified_index_operation(expr: Expr, op: str, a: Expr, b: Expr) -> Expr:
    gap = difference(a, b)
    if op in COMPARISONS:
        return expr if gap is None else TRUE if FOLD[op](gap, 0) else FALSE
    if op in ("min", "max"):
        return expr if gap is None else a if (gap <= 0) == (op == "min") else b
    if isinstance(a, Const) and isinstance(b, Const):
        return index(FOLD[op](a.value, b.value))
    if op in ("//", "%") and isinstance(b, Const):
        return _divide(op, a, b.value)
    return a if op in ("//", "%") and a is index(0) else expr


def _divide(op: str, a: Expr, divisor: int) -> Expr:
    """Takes whole multiples of the divisor out of a quotient or a remainder."""
    if divisor == 0:
        return index(0)
    if divisor < 0:
        flipped = _divide(op, from_terms(add({}, terms(a), -1)), -divisor)
        return flipped if op == "//" else from_terms(add({}, terms(flipped), -1))
    whole = {m: c // divisor for m, c in terms(a).items() if c % divisor == 0}
    rest = {m: c for m, c in terms(a).items() if c % divisor}
    if rest.keys() <= {()}:
        quotient, remainder = divmod(rest.get((), 0), divisor)
        return from_terms(add(whole, terms(index(quotient)))) if op == "//" else index(remainder)
    common = math.gcd(divisor, *(c for m, c in rest.items() if m))
    reduced = from_terms({m: c // common for m, c in rest.items() if c // common})
    atom = Binary(op, reduced, index(divisor // common))
    if op == "//":
        return from_terms(add(whole, {(atom,): 1}))
    return from_terms(add({(atom,): common}, terms(index(rest.get((), 0) % common))))


def _rejoin_digits(polynomial: Terms) -> Terms:
    """Turns n * (x // n) + x % n back into x, as when a fused loop walks a dense array."""
    for monomial, coefficient in polynomial.items():
        for position, atom in enumerate(monomial):
            if not (isinstance(atom, Binary) and atom.op == "%"):
                continue
            scale = {monomial[:position] + monomial[position + 1 :]: coefficient}
            multiples = _multiply(
                scale, _multiply(terms(atom.b), {(Binary("//", atom.a, atom.b),): 1})
            )
            if all(polynomial.get(m) == c for m, c in multiples.items()):
                rest = add(add(polynomial, multiples, -1), {monomial: coefficient}, -1)
                return _rejoin_digits(add(rest, _multiply(scale, terms(atom.a))))
    return polynomial
