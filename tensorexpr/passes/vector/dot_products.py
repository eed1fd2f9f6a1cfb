"""Finds sums of widened products of adjacent narrow elements, which CPUs do in one step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from ...ir import dtypes
from ...ir.arith.polynomial import difference, normalize, split_constant
from ...ir.expr import Binary, Call, Cast, Const, Expr, cast, constant, index
from ...ir.memory import Buffer, Load
from ...ir.node import postorder, rewrite
from ...ir.stmt import Block, Prefetch, Stmt, Store, block, map_own_expressions, transform
from ...ir.vector import Broadcast, DotProduct, FirstLanes, Pack, Shuffle, VectorLoad
from ..analysis.accesses import access_of
from .shuffles import zero

_NARROW = {"int32": ("int8", "uint8", "int16"), "float32": (dtypes.BFLOAT16,)}
"""The factors that go with each type of sum."""
_DEPTHS = (4, 2)
_MAX_TERMS = 256


class _StridedLoad(NamedTuple):
    """A factor whose lane `l` is the element at `offset + l * stride`."""

    buffer: Buffer
    offset: Expr
    stride: int


class _Product(NamedTuple):
    a: _StridedLoad
    b: _StridedLoad | int

    def key(self, ahead: int = 0) -> tuple[object, ...]:
        """Identifies the product of the elements that are `ahead` further on."""
        loads = (factor for factor in self if isinstance(factor, _StridedLoad))
        places = frozenset(load._replace(offset=normalize(load.offset + ahead)) for load in loads)
        return places, self.b if isinstance(self.b, int) else None


def form_dot_products(body: Stmt) -> Stmt:
    """Runs on vectors, while their sums are still in buffers."""
    stored = {each.dtype for each in body.symbols if isinstance(each, Buffer)}
    if all(map(stored.isdisjoint, _NARROW.values())):
        return body
    return transform(transform(body, _merge_accumulations), _regroup_values)


# Statements


def _merge_accumulations(statement: Stmt) -> Stmt:
    """Makes one statement of the unrolled steps of each sum, in their order."""
    if not isinstance(statement, Block):
        return statement
    result: list[Stmt] = []
    places: dict[Expr, int] = {}
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    for inner in statement.body:
        step = _accumulation(inner)
        if step is None or not isinstance(inner, Store):
            if not isinstance(inner, Prefetch):
                places, read, written = {}, set(), set()
            result.append(inner)
            continue
        total, sources = step
        if inner.buffer in read or not written.isdisjoint(sources):
            places, read, written = {}, set(), set()
        read |= sources
        written.add(inner.buffer)
        if total in places:
            earlier = result[places[total]]
            assert isinstance(earlier, Store)
            operands = [earlier.value if each is total else each for each in inner.value.operands]
            result[places[total]] = replace(earlier, value=inner.value.with_operands(operands))
        else:
            places[total] = len(result)
            result.append(inner)
    return block(result)


def _accumulation(statement: Stmt) -> tuple[Expr, set[Buffer]] | None:
    """For `total += term`, where that is a narrow product: the total, and what else it reads."""
    if not (isinstance(statement, Store) and (access := access_of(statement))):
        return None
    match statement.value:
        case Binary("+", total, Binary("*", a, b)) | Call(_, "fma", (a, b, total)):
            if total is access.load() and _product(a, b, _live(statement)):
                nodes = postorder([a, b, *total.operands])
                sources = {node.buffer for node in nodes if isinstance(node, Load | VectorLoad)}
                if statement.buffer not in sources:
                    return total, sources
    return None


def _live(statement: Stmt) -> int | None:
    """How many leading lanes of its value a statement keeps, if that is known to be just those."""
    match statement:
        case Store(mask=FirstLanes(Const(count))):
            return int(count)
    return None


def _regroup_values(statement: Stmt) -> Stmt:
    rule = partial(_regroup, live=_live(statement))
    return map_own_expressions(statement, lambda value: rewrite(value, rule))


# Expressions


def _regroup(node: Expr, live: int | None) -> Expr:
    """Rebuilding goes from the leaves up, so a group is taken as soon as a sum holds all of it."""
    match node:
        case Binary("+") if node.dtype == "int32" and node.lanes > 1:
            return _regroup_integers(node, live)
        # Floats do not commute, so only successive steps make a pair. strict_fp has no FMA.
        case Call(_, "fma", (c, d, Call(_, "fma", (a, b, start)))):
            first, second = _product(a, b, live), _product(c, d, live)
            if first and second and first.key(1) == second.key():
                return _dot_product(first, 2, start, live)
    return node


def _regroup_integers(node: Expr, live: int | None) -> Expr:
    terms = _summands(node)
    products = {
        at: product
        for at, term in enumerate(terms)
        if isinstance(term, Binary) and term.op == "*"
        if (product := _product(term.a, term.b, live))
    }
    groups = list(_groups(products))
    if not groups:
        return node
    grouped = {at for group in groups for at in group}
    rest = [term for at, term in enumerate(terms) if at not in grouped]
    total = reduce(lambda a, b: Binary("+", a, b), rest) if rest else zero(node.dtype, node.lanes)
    for group in groups:
        total = _dot_product(products[group[0]], len(group), total, live)
    return total


def _summands(node: Expr) -> list[Expr]:
    """Each as often as it is added, up to a limit past which the rest stay as sums."""
    terms: list[Expr] = []
    pending = [node]
    while pending:
        term = pending.pop()
        if isinstance(term, Binary) and term.op == "+" and len(terms) + len(pending) < _MAX_TERMS:
            pending += term.b, term.a
        else:
            terms.append(term)
    return terms


def _groups(products: dict[int, _Product]) -> Iterator[list[int]]:
    """The positions of products that read adjacent elements, and fill each lane's 32 bits."""
    free: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for at, product in products.items():
        free[product.key()].append(at)
    for product in sorted(products.values(), key=lambda each: split_constant(each.a.offset)[1]):
        keys = [product.key(ahead) for ahead in range(product.a.stride)]
        if all(free[key] for key in keys):
            yield [free[key].pop() for key in keys]


def _dot_product(first: _Product, depth: int, start: Expr, live: int | None) -> Expr:
    def operand(factor: _StridedLoad | int) -> Expr:
        if isinstance(factor, int):
            dtype = "int16" if depth == 2 else "int8" if dtypes.fits(factor, "int8") else "uint8"
            return Broadcast(constant(factor, dtype), depth)
        lanes = depth * (start.lanes if factor.stride else 1)
        mask = FirstLanes(index(live * depth), lanes) if live and factor.stride else None
        loaded = VectorLoad(factor.buffer, factor.offset, lanes, mask)
        if dtypes.is_float(loaded.dtype):
            return Call("uint16", "reinterpret", (loaded,))
        return cast(loaded, "int16") if depth == 2 else loaded

    loads = (each for each in first if isinstance(each, _StridedLoad))
    is_short = depth == 4 and any(each.buffer.original.has_seven_bits for each in loads)
    return DotProduct(operand(first.a), operand(first.b), start, is_short)


def _product(left: Expr, right: Expr, live: int | None) -> _Product | None:
    """Two narrow factors. The first leaves a gap between lanes that a group can fill."""
    if left.dtype not in _NARROW or left.lanes == 1:
        return None
    x, y = _factor(left, live), _factor(right, live)
    for a, b in (x, y), (y, x):
        if isinstance(a, _StridedLoad) and a.stride in _DEPTHS and b is not None:
            if _fits(a, a.stride) and _fits(b, a.stride):
                return _Product(a, b)
    return None


def _fits(factor: _StridedLoad | int, depth: int) -> bool:
    if isinstance(factor, int):
        return dtypes.fits(factor, "int16") if depth == 2 else -128 <= factor < 256
    return factor.stride in (0, depth) and dtypes.bits(factor.buffer.dtype) * depth <= 32


def _factor(value: Expr, live: int | None) -> _StridedLoad | int | None:
    match value:
        case Broadcast(Const(number)) if dtypes.is_integer(value.dtype):
            return int(number)
        case Broadcast(Cast(_, Load(buffer, (offset,)))) if buffer.dtype in _NARROW[value.dtype]:
            return _StridedLoad(buffer, offset, 0)
        case Cast(_, narrow) if narrow.dtype in _NARROW[value.dtype]:
            return _strided([_element(narrow, lane) for lane in range(narrow.lanes)[:live]])
    return None


def _element(vector: Expr, lane: int) -> _StridedLoad | None:
    """Where in memory a lane comes from, if it is certain to be loaded."""
    while isinstance(vector, Shuffle):
        side, lane = divmod(vector.positions[lane], vector.a.lanes)
        vector = vector.b if side else vector.a
    if isinstance(vector, Pack):
        vector, lane = vector.values[lane], 0
    access = access_of(vector)
    if access is None or not _is_loaded(access.mask, lane):
        return None
    return _StridedLoad(access.buffer, normalize(access.offset + lane), 0)


def _is_loaded(mask: Expr | None, lane: int) -> bool:
    match mask:
        case FirstLanes(Const(count)):
            return bool(lane < count)
    return mask is None


def _strided(elements: Sequence[_StridedLoad | None]) -> _StridedLoad | None:
    first, second, *_ = *elements, None, None
    if (
        first is None
        or second is None
        or (stride := difference(second.offset, first.offset)) is None
    ):
        return None
    is_even = all(
        each and each.buffer is first.buffer and difference(each.offset, first.offset) == k * stride
        for k, each in enumerate(elements)
    )
    return first._replace(stride=stride) if is_even else None
