"""Interned DAG nodes, and the traversals that every pass shares.

Nodes with equal fields are one object, so `is` compares structure. No traversal recurses on
Python's stack, and each visits a shared node once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import attrgetter, is_
from typing import Any, ClassVar, TypeVar
from weakref import ref

N = TypeVar("N", bound="Node")
T = TypeVar("T")


class _Entry(ref[Any]):
    __slots__ = ("key",)
    key: tuple[Any, ...]


_live: dict[tuple[Any, ...], _Entry] = {}
_dead: list[_Entry] = []
"""To be taken out of `_live`. A callback in Python would lose a KeyboardInterrupt raised in it."""
_lock = threading.RLock()


def _key(field: Any) -> Any:
    kind = type(field)
    if kind is str or kind is int or field is None:
        return field
    if kind is tuple:
        return tuple(map(_key, field))
    if kind is float or kind is bool:
        return repr(field)  # tells 1 from 1.0 and True, and 0.0 from -0.0
    return (id(field),)  # the node keeps the field alive, so the id stays its own


class Interned(type):
    def __call__(cls: type[T], *fields: Any) -> T:
        node: Any
        if not cls.interned:  # type: ignore[attr-defined]
            node = type.__call__(cls, *fields)
            node._finish(fields)
            return node  # type: ignore[no-any-return]
        key = (cls, *map(_key, fields))
        reference = _live.get(key)
        if reference is None or (node := reference()) is None:
            # Lowering spends much of its time here, so this skips the dataclass's __init__.
            node = object.__new__(cls)
            node.__dict__.update(zip(node.__match_args__, fields, strict=True))
            node._finish(fields)
            node = _intern(key, node)
        return node  # type: ignore[no-any-return]


def _intern(key: tuple[Any, ...], node: Any) -> Any:
    with _lock:
        while _dead:
            entry = _dead.pop()
            if _live.get(entry.key) is entry:
                del _live[entry.key]
        if (known := _live.get(key)) is not None and (rival := known()) is not None:
            return rival
        entry = _Entry(node, _dead.append)
        entry.key = key
        _live[key] = entry
    return node


class Node(metaclass=Interned):
    """Base of expression nodes. Subclasses are frozen dataclasses, built positionally."""

    interned: ClassVar[bool] = True
    __match_args__: ClassVar[tuple[str, ...]]
    operands: tuple[Any, ...]
    """The fields that are nodes, with tuples flattened."""

    def _finish(self, fields: tuple[Any, ...]) -> None:
        operands: list[Node] = []
        for field in fields:
            if isinstance(field, Node):
                operands.append(field)
            elif type(field) is tuple and _holds_nodes(field):
                operands.extend(field)
        self.__dict__["operands"] = tuple(operands)

    def fields(self) -> list[Any]:
        return [self.__dict__[name] for name in self.__match_args__]

    def with_operands(self: N, operands: Sequence[Node]) -> N:
        if all(map(is_, operands, self.operands)):
            return self
        return type(self)(*_replace_operands(self.fields(), operands))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self.interned:
            return super().__reduce_ex__(protocol)
        # A flat list, because pickle recurses and an expression may be thousands deep.
        order = postorder([self])
        position = {node: index for index, node in enumerate(order)}
        steps = [
            (
                type(node),
                _replace_operands(node.fields(), [_Slot(position[o]) for o in node.operands]),
            )
            if node.interned
            else node
            for node in order
        ]
        return _unflatten, (steps,)


class _Slot(int):
    """Stands for an earlier node in a pickled expression."""


def _unflatten(steps: list[Any]) -> Node:
    nodes: list[Node] = []

    def resolve(field: Any) -> Any:
        if type(field) is tuple:
            return tuple(map(resolve, field))
        return nodes[field] if isinstance(field, _Slot) else field

    for step in steps:
        nodes.append(step if isinstance(step, Node) else step[0](*map(resolve, step[1])))
    return nodes[-1]


def _holds_nodes(field: Any) -> bool:
    return type(field) is tuple and bool(field) and isinstance(field[0], Node)


def _replace_operands(fields: list[Any], operands: Sequence[Any]) -> list[Any]:
    supply = iter(operands)
    for position, field in enumerate(fields):
        if isinstance(field, Node):
            fields[position] = next(supply)
        elif _holds_nodes(field):
            fields[position] = tuple(next(supply) for _ in field)
    return fields


def postorder(
    roots: Iterable[T],
    known: Container[T] = (),
    operands: Callable[[T], Iterable[T]] = attrgetter("operands"),
) -> list[T]:
    """Each node under `roots` once, operands first, without entering those in `known`."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        parent, pending = stack[-1]
        for node in pending:
            if node not in seen and node not in known:
                seen.add(node)
                if inner := operands(node):
                    stack.append((node, iter(inner)))
                    break
                order.append(node)
        else:
            stack.pop()
            if stack:
                order.append(parent)
    return order


def rewrite(root: N, rule: Callable[[N], N], done: dict[N, N] | None = None) -> N:
    """Rebuild `root` from the leaves up through `rule`. `done` holds results, and gains more."""
    done = {} if done is None else done
    for node in postorder([root], done):
        operands = node.operands
        done[node] = rule(node.with_operands([done[o] for o in operands]) if operands else node)
    return done[root]


def substitute(root: N, replacements: Mapping[Any, N]) -> N:
    """`root` with the given nodes replaced, all at once."""
    return rewrite(root, lambda node: node, dict(replacements)) if replacements else root
