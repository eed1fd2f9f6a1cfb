"""What is known of the indices at one place in a loop nest."""

from __future__ import annotations

from collections.abc import Iterable

from ..ir.dtypes import INDEX
from ..ir.expr import TRUE, Binary, Const, Expr, Select, Var, index, logical_not
from ..ir.inequalities import conjuncts, slack, slacks, within
from ..ir.node import postorder
from ..ir.polynomial import tidy
from .axioms import with_axioms
from .space import Set, Space, TooHard

_MAX_PIECES = 4
_MAX_CASES = 6


class Facts:
    """Immutable, but for the values of variables, which hold wherever they are in scope."""

    def __init__(self, outer: Facts | None = None, conditions: Iterable[Expr] = ()) -> None:
        self._space: Space = outer._space if outer else Space(follows_selects=False)
        self._outer, self._conditions = outer, list(conditions)
        self._known: Set | None = None
        self._answers: dict[Expr, bool] = {}

    def assuming(self, condition: Expr) -> Facts:
        return Facts(self, conjuncts(condition))

    def in_loop(self, var: Var, start: Expr, stop: Expr) -> Facts:
        return Facts(self, [tidy(start <= var), tidy(var < stop)])

    def given(self, var: Var, value: Expr) -> Facts:
        """With a `Let` in force. It costs nothing until a question mentions the variable."""
        return _Binding(self, var, value) if value.dtype == INDEX else self

    def _bindings(self) -> dict[Expr, Expr]:
        return self._outer._bindings() if self._outer else {}

    def _set(self) -> Set:
        if self._known is None:
            known = self._outer._set() if self._outer else self._space.universe
            for condition in self._conditions:
                gap = slack(condition)
                parts = [condition] if gap is None else [index(0) <= each for each in slacks(gap)]
                for part in parts:
                    known = self._with(self._with_bindings(known, part), part)
            self._known = known
        return self._known

    def _with(self, known: Set, condition: Expr) -> Set:
        if self._space.is_data(condition) or _is_intricate(condition):  # memory may change
            return known
        both = known.intersect(self._space.where(condition))
        return both if both.n_basic_set() <= _MAX_PIECES else known

    def _with_bindings(self, known: Set, expr: Expr) -> Set:
        bindings = self._bindings()
        pending = [var for var in self._space.sources(expr) if var in bindings]
        seen = set(self._space.terms_of(known)) if pending else set()
        while pending:
            if (var := pending.pop()) not in seen:
                seen.add(var)
                fact = _fact_of(var, bindings[var])
                known = self._with(known, fact)
                pending += [each for each in self._space.sources(fact) if each in bindings]
        return known

    def implies(self, condition: Expr) -> bool:
        if isinstance(condition, Const):
            return bool(condition.value)
        if _is_intricate(condition):
            return False
        if condition not in self._answers:
            space = self._space
            try:
                with space.budget():
                    failing = self._with_bindings(self._set(), condition)
                    failing = failing.subtract(space.where(condition))
                    is_opaque = any(map(space.is_opaque, space.terms_of(space.where(condition))))
                    if is_opaque and not space.is_data(condition) and not failing.is_empty():
                        failing = with_axioms(space, failing, {})
                    self._answers[condition] = failing.is_empty()
            except TooHard:
                self._answers[condition] = False
        return self._answers[condition]

    def decide(self, condition: Expr) -> bool | None:
        if self.implies(condition):
            return True
        return False if self.implies(tidy(logical_not(condition))) else None

    def range(self, value: Expr) -> tuple[int | None, int | None]:
        """The least and the greatest that `value` can be, where a constant bounds it."""
        if isinstance(value, Const):
            return value.value, value.value
        if _is_intricate(value):
            return None, None
        try:
            with self._space.budget():
                known = self._with_bindings(self._set(), value)
                return self._space.minimum(known, value), self._space.maximum(known, value)
        except TooHard:
            return None, None


def _cases(expr: Expr) -> int:
    """How many parts of `expr` cost isl a division or a distinction of cases."""
    parts = postorder(
        [expr], operands=lambda node: () if isinstance(node, Select) else node.operands
    )
    return sum(
        isinstance(p, Binary) and p.op in ("min", "max", "//", "%", "|", "!=") for p in parts
    )


def _is_intricate(expr: Expr) -> bool:
    return _cases(expr) > _MAX_CASES


def _fact_of(var: Expr, value: Expr) -> Expr:
    """A value is named to keep it out of the sets, so only a simple one comes back in."""
    if _cases(value) <= 1 and not (isinstance(value, Binary) and value.op == "%"):
        return Binary("==", var, value)
    match value:
        case Binary("%", _, Const(divisor)) if divisor > 0:
            return within(var, index(0), index(divisor - 1))
    return TRUE


class _Binding(Facts):
    def __init__(self, outer: Facts, var: Var, value: Expr) -> None:
        plain = outer._outer if isinstance(outer, _Binding) else outer
        super().__init__(plain)  # a run of bindings does not deepen the chain
        self._values = {**outer._bindings(), var: value}

    def _bindings(self) -> dict[Expr, Expr]:
        return self._values
