"""Scalar expression nodes, and how they are built from operands of one type."""

from __future__ import annotations

import itertools
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from . import dtypes
from .displayable import as_text
from .dtypes import BOOL, INDEX
from .errors import ArgumentError, ArgumentTypeError
from .node import Node, postorder

COMPARISONS = frozenset({"==", "!=", "<", "<="})
DIVISIONS = frozenset({"//", "%", "truncdiv", "truncmod"})
BIT_OPERATORS = frozenset({"&", "|", "^", "<<", ">>"})


def _forward(op: str) -> Callable[[Operand, Any], Expr]:
    return lambda self, other: binary(op, self, other) if is_operand(other) else NotImplemented


def _reflected(op: str) -> Callable[[Operand, Any], Expr]:
    return lambda self, other: binary(op, other, self) if is_operand(other) else NotImplemented


class Operand:
    """Anything that stands for an expression: an expression, an axis or a tensor element."""

    __array_ufunc__ = None  # makes `np.float32(2) * x` call our __rmul__
    by_type_rules: ClassVar[Callable[..., Expr]]
    """An operator on operands of any types. `arith/type_rules.py` attaches it."""

    def as_expr(self) -> Expr:
        raise NotImplementedError

    __add__, __radd__ = _forward("+"), _reflected("+")
    __sub__, __rsub__ = _forward("-"), _reflected("-")
    __mul__, __rmul__ = _forward("*"), _reflected("*")
    __truediv__, __rtruediv__ = _forward("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _forward("//"), _reflected("//")
    __mod__, __rmod__ = _forward("%"), _reflected("%")
    __pow__, __rpow__ = _forward("**"), _reflected("**")
    __and__, __rand__ = _forward("&"), _reflected("&")
    __or__, __ror__ = _forward("|"), _reflected("|")
    __xor__, __rxor__ = _forward("^"), _reflected("^")
    __lshift__, __rlshift__ = _forward("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _forward(">>"), _reflected(">>")
    __lt__, __gt__ = _forward("<"), _reflected("<")
    __le__, __ge__ = _forward("<="), _reflected("<=")
    __eq__, __ne__ = _forward("=="), _forward("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return Operand.by_type_rules("neg", self)

    def __abs__(self) -> Expr:
        return Operand.by_type_rules("abs", self)

    def __invert__(self) -> Expr:
        value = self.as_expr()
        if value.dtype == BOOL:
            return logical_not(value)
        return binary("^", value, Const(dtypes.convert(-1, value.dtype), value.dtype))

    def equal(self, other: ExprLike) -> Expr:
        return binary("==", self, other)

    def astype(self, dtype: Any) -> Expr:
        return cast(self, dtypes.canonical(dtype))

    def same_as(self, other: object) -> bool:
        return self is other

    def __bool__(self) -> bool:
        return _truth(self.as_expr())


ExprLike: TypeAlias = "Operand | int | float | np.number[Any] | np.bool_"


class Expr(Operand, Node):
    dtype: str
    lanes: int
    operands: tuple[Expr, ...]

    def _finish(self, fields: tuple[Any, ...]) -> None:
        super()._finish(fields)
        state = self.__dict__
        if "dtype" not in state:
            state["dtype"] = self._result_dtype()
        if "lanes" not in state:
            state["lanes"] = self._result_lanes()

    def _result_dtype(self) -> str:
        return self.operands[-1].dtype

    def _result_lanes(self) -> int:
        return self.operands[-1].lanes if self.operands else 1

    def as_expr(self) -> Expr:
        return self

    def __repr__(self) -> str:
        return as_text(self)


@dataclass(frozen=True, eq=False, repr=False)
class Const(Expr):
    value: Any
    dtype: str

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)


_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Var(Expr):
    """A variable. Two with one name are distinct; `serial` only orders terms when printing."""

    interned: ClassVar[bool] = False
    name: str
    dtype: str = INDEX
    lanes: int = 1
    serial: int = field(default_factory=_serials.__next__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """What follows from its fields is worked out anew, since a saved schedule may lack it."""
        self.__dict__.update(state)
        self.__post_init__()


class SizeVar(Var):
    """A variable that is never negative."""


@dataclass(frozen=True, eq=False, repr=False)
class Binary(Expr):
    """Both operands have one dtype, and both are evaluated. On bools, & | ^ are logical."""

    symbol_field: ClassVar[str] = "op"
    op: str
    a: Expr
    b: Expr

    def _result_dtype(self) -> str:
        return BOOL if self.op in COMPARISONS else self.a.dtype


@dataclass(frozen=True, eq=False, repr=False)
class Not(Expr):
    a: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Cast(Expr):
    dtype: str
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Select(Expr):
    """Evaluates only the chosen branch, unless the condition is a vector."""

    condition: Expr
    true_value: Expr
    false_value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expr):
    """A math function of ours, such as exp or neg."""

    dtype: str
    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Weak(Expr):
    """A float made of literals, which takes the type of the first typed float that it meets.

    `lift` and `cast` settle its type, so it is never the operand of another node.
    """

    double: Expr
    single: Expr | None
    """The same in float32 arithmetic, if integer data take part. It is then at least a float32."""

    def _result_dtype(self) -> str:
        return "float32"

    def as_expr(self) -> Expr:
        return cast(self, "float32")

    def __repr__(self) -> str:
        return repr(self.as_expr())


@dataclass(frozen=True, eq=False, repr=False)
class Text(Expr):
    """A string passed to external code."""

    value: str

    def _result_dtype(self) -> str:
        return dtypes.HANDLE


class CallSite:
    """What keeps two calls with equal arguments apart."""


@dataclass(frozen=True, eq=False, repr=False)
class ExternCall(Expr):
    """A call of the user's C function, or of a registered Python function if `packed`."""

    impure: ClassVar[bool] = True
    dtype: str
    name: str
    args: tuple[Expr, ...]
    site: CallSite
    packed: bool


class Producer(Protocol):
    """What a `Read` needs to know of a tensor."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[Expr, ...]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expr):
    """An element of a tensor, before it has a place in memory."""

    producer: Producer
    indices: tuple[Expr, ...]

    def _result_dtype(self) -> str:
        return self.producer.dtype


TRUE: Expr = Const(True, BOOL)
FALSE: Expr = Const(False, BOOL)


@lru_cache(maxsize=4096)
def index(value: int) -> Expr:
    return Const(int(value), INDEX)


def constant(value: float, dtype: str) -> Const:
    return Const(dtypes.convert(value, dtype), dtype)


def is_operand(value: object) -> bool:
    return isinstance(value, (Operand, int, numbers.Real, np.bool_)) or hasattr(
        value, "scalar_read"
    )


def lift(value: Any) -> Expr:
    """An expression for an operand or a number: int32 if it fits, float32 or bool."""
    if isinstance(value, Operand):
        return value.as_expr()
    if isinstance(value, bool | np.bool_):
        return Const(bool(value), BOOL)
    if isinstance(value, numbers.Integral):
        for dtype in ("int32", "int64", "uint64"):
            if dtypes.fits(int(value), dtype):
                return Const(int(value), dtype)
        raise ArgumentError(f"the integer {value} does not fit in 64 bits. Write it as a float.")
    if isinstance(value, numbers.Real):
        return constant(float(value), "float32")
    if hasattr(value, "scalar_read"):
        return lift(value.scalar_read())
    raise ArgumentTypeError(
        f"a {type(value).__name__} is not an expression. "
        "Use a number, an axis, a variable or an element of a tensor."
    )


def cast(value: Any, dtype: str) -> Expr:
    if (weak := as_weak(value)) is not None:
        if weak.single is None or dtype == "float64":
            # A choice between literals is made among converted ones, at no cost in the kernel.
            return map_branches(weak.double, lambda branch: cast(branch, dtype))
        value = weak.single
    expr = lift(value)
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Call) and expr.name == "pow" and dtypes.is_float(dtype):
        if all(map(is_weak_integer, expr.args)):  # 2 ** -i is a half, as in Python
            expr = Call("float64", "pow", tuple(cast(each, "float64") for each in expr.args))
            return cast(expr, dtype)
    return constant(expr.value, dtype) if isinstance(expr, Const) else Cast(dtype, expr)


def branches(node: Expr) -> tuple[Expr, ...]:
    return node.operands[1:] if isinstance(node, Select) else ()


def map_branches(value: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """`value` with `change` made to each expression that its selects may come to."""
    done: dict[Expr, Expr] = {}
    for node in postorder([value], operands=branches):
        if isinstance(node, Select):
            done[node] = Select(node.condition, done[node.true_value], done[node.false_value])
        else:
            done[node] = change(node)
    return done[value]


def as_weak(value: Any) -> Weak | None:
    if isinstance(value, Node):
        return value if isinstance(value, Weak) else None
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return Weak(Const(float(value), "float64"), None)
    return None


def is_weak_integer(value: Any) -> bool:
    """Whether it is made of literals, axes and sizes alone, and so has no type of its own."""
    if isinstance(value, numbers.Integral):
        return not isinstance(value, bool)

    def parts(node: Expr) -> tuple[Expr, ...]:
        if not may_be(node):
            return ()
        return branches(node) or node.operands

    def may_be(node: Expr) -> bool:
        is_term = isinstance(node, Const | Var | Binary | Cast | Select)
        return is_term and node.dtype in ("int32", "int64")

    return all(map(may_be, postorder([lift(value)], operands=parts)))


def _truncdiv(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


FOLD: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
    "//": lambda a, b: a // b if b else 0, "%": lambda a, b: a % b if b else 0,
    "truncdiv": _truncdiv, "truncmod": lambda a, b: a - b * _truncdiv(a, b) if b else 0,
    "min": min, "max": max, "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<<": lambda a, b: a << b if 0 <= b < 64 else 0, ">>": lambda a, b: a >> (b if b >= 0 else 64),
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
}  # fmt: skip
"""Each operator on exact integers."""

_ON_BOOLS = {"+": "|", "max": "|", "*": "&", "min": "&", "-": "^"}
_RIGHT_IDENTITY = {"+": 0, "-": 0, "*": 1, "//": 1}


def binary(op: str, left: Any, right: Any) -> Expr:
    """`left op right` in the operands' common type, folded where that changes no value."""
    if isinstance(left, Expr) and type(left) is not Weak and op != "**":  # what lowering does most
        if type(right) is int and left.dtype == INDEX:
            return same_typed(op, left, index(right))
        if isinstance(right, Expr) and right.dtype == left.dtype and type(right) is not Weak:
            return same_typed(op, left, right)
    return Operand.by_type_rules(op, left, right)


def same_typed(op: str, a: Expr, b: Expr) -> Expr:
    """As `binary`, for operands of one type."""
    dtype = a.dtype
    if dtype != INDEX or op == "/":
        _check_operand_types(op, a, b)
    if dtype == BOOL:
        op = _ON_BOOLS.get(op, op)
    if isinstance(a, Const) and isinstance(b, Const):
        if op in COMPARISONS:
            return TRUE if FOLD[op](a.value, b.value) else FALSE
        if dtype == INDEX:
            return index(FOLD[op](a.value, b.value))
        # An overflow is left unfolded: it wraps in a value but is exact in an index.
        if not dtypes.is_float(dtype) and dtypes.fits(value := FOLD[op](a.value, b.value), dtype):
            return constant(value, dtype)
    if dtype == INDEX or dtypes.is_integer(dtype):
        if isinstance(b, Const) and b.value == _RIGHT_IDENTITY.get(op):
            return a
        if isinstance(a, Const) and op in "+*" and a.value == _RIGHT_IDENTITY[op]:
            return b
    return Binary(op, a, b)


def _check_operand_types(op: str, a: Expr, b: Expr) -> None:
    if dtypes.is_float(a.dtype):
        if op in DIVISIONS or op in BIT_OPERATORS:
            raise ArgumentTypeError(
                f"{op} needs integers, but ({a}) {op} ({b}) is {a.dtype}. "
                "Cast with astype, or use te.floor(a / b) or te.fmod(a, b)."
            )
    elif op == "/":
        raise ArgumentTypeError(
            f"({a}) / ({b}) divides integers, which is ambiguous. Use // or te.indexdiv to round "
            "down, te.truncdiv to round toward zero, or astype to divide as floats."
        )
    elif a.dtype == BOOL and (op in DIVISIONS or op in ("<<", ">>")):
        raise ArgumentTypeError(f"{op} needs integers, not bools. Cast with astype.")


def minimum(a: Any, b: Any) -> Expr:
    return binary("min", a, b)


def maximum(a: Any, b: Any) -> Expr:
    return binary("max", a, b)


def logical_not(condition: Expr) -> Expr:
    match condition:
        case Const(value):
            return Const(not value, BOOL)
        case Not(inner):
            return inner
    return Not(condition)


def select(condition: Expr, true_value: Expr, false_value: Expr) -> Expr:
    if isinstance(condition, Const):
        return true_value if condition.value else false_value
    return Select(condition, true_value, false_value)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _connect("&", conditions, neutral=TRUE, decisive=FALSE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _connect("|", conditions, neutral=FALSE, decisive=TRUE)


def _connect(op: str, conditions: Iterable[Expr], neutral: Expr, decisive: Expr) -> Expr:
    terms = dict.fromkeys(term for term in conditions if term is not neutral)
    if decisive in terms:
        return decisive
    return reduce(lambda a, b: Binary(op, a, b), terms) if terms else neutral


def chain(op: str, expr: Expr) -> list[Expr]:
    """The operands of a run of one associative operator: a, b and c for (a & b) & c."""

    def links(link: Expr) -> tuple[Expr, ...]:
        return link.operands if isinstance(link, Binary) and link.op == op else ()

    return [term for term in postorder([expr], operands=links) if not links(term)]


def variables(*roots: Expr) -> list[Var]:
    return [found for found in postorder(roots) if isinstance(found, Var)]


def mentions(expr: Expr, *candidates: Expr) -> bool:
    if not any(candidate.interned for candidate in candidates):
        return not expr.symbols.isdisjoint(candidates)
    return not set(candidates).isdisjoint(postorder([expr]))


_traced_indices: ContextVar[frozenset[Expr] | None] = ContextVar("traced_indices", default=None)


@contextmanager
def tracing(indices: Iterable[Var]) -> Iterator[None]:
    """Marks the call of a compute's body, in which `if i == j:` must not pick a branch."""
    token = _traced_indices.set(frozenset(indices))
    try:
        yield
    finally:
        _traced_indices.reset(token)


def is_tracing() -> bool:
    return _traced_indices.get() is not None


def _truth(expr: Expr) -> bool:
    match expr:
        case Const(value):
            return bool(value)
        case Binary("==" | "!=" as op, a, b) if a is b or not _varies_in_traced_body(expr):
            return (a is b) == (op == "==")
    raise ArgumentError(
        f"{expr} has no truth value until the kernel runs, so if, and, or, not and chained "
        "comparisons cannot use it. Use te.if_then_else, te.all, te.any or ~ instead."
    )


def _varies_in_traced_body(expr: Expr) -> bool:
    indices = _traced_indices.get()
    return indices is not None and any(
        isinstance(part, Read) or part in indices for part in postorder([expr])
    )
