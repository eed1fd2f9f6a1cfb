"""The record that a schedule keeps of the calls that made it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from ..tensor.tensor import Operation, Tensor

P = ParamSpec("P")
R = TypeVar("R")

_is_nested: ContextVar[bool] = ContextVar("is_nested", default=False)


class StageKey(NamedTuple):
    """Stands for a stage in a schedule and in all its copies."""

    op: Operation


class Call(NamedTuple):
    stage: StageKey | None
    """None for a method of the schedule."""
    method: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    ops: dict[StageKey, Operation]
    """What computed each stage involved, beforehand. Its root axes are that operation's."""


def recorded(method: Callable[P, R]) -> Callable[P, R]:
    """Marks a primitive of a stage or a schedule. Those that it calls itself are not recorded."""

    @wraps(method)
    def primitive(*args: P.args, **keywords: P.kwargs) -> R:
        if _is_nested.get():
            return method(*args, **keywords)
        owner: Any = args[0]
        schedule = getattr(owner, "schedule", owner)
        ops: dict[StageKey, Operation] = {}

        def freeze(value: Any) -> Any:
            if type(value) in (list, tuple):
                return list(map(freeze, value))
            if isinstance(value, Tensor | Operation) and value in schedule:
                stage = schedule[value]
                ops[stage.key] = stage.op
                op = stage.key.op
                return op.output(value.value_index) if isinstance(value, Tensor) else op
            if isinstance(key := getattr(value, "key", None), StageKey):
                ops[key] = value.op
                return key
            return value

        stage = None if owner is schedule else freeze(owner)
        given = tuple(map(freeze, args[1:]))
        named = {name: freeze(value) for name, value in keywords.items()}
        before = dict(ops)
        token = _is_nested.set(True)
        try:
            result = method(*args, **keywords)
        finally:
            _is_nested.reset(token)
        is_copy = isinstance(result, type(schedule))
        made = None if is_copy else freeze(result)
        keeper: Any = result if is_copy else schedule
        keeper.history.append(Call(stage, method.__name__, given, named, made, before))
        return result

    return primitive
