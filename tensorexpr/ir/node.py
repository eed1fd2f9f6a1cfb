"""Interned DAG nodes, and the traversals that every pass shares.

Nodes with equal fields are one object, so `is` compares structure. No traversal recurses on
Python's stack, and each visits a shared node once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from operator import attrgetter, is_
from typing import Any, ClassVar, TypeAlias, TypeVar
from weakref import ref

N = TypeVar("N", bound="Node")
T = TypeVar("T")

Symbols: TypeAlias = frozenset[object]
"""All that occurs in a node or a statement: classes, operators, variables and buffers.

So it takes no traversal to tell that something is absent, and a pass can skip what lacks it.
"""
EFFECT = "effect"
"""The symbol of every impure node."""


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


class Node:
    """Base of expression nodes. Subclasses are frozen dataclasses, built positionally.

    Interning is done in `__new__`, since a metaclass would slow every `isinstance` and `match`.
    """

    interned: ClassVar[bool] = True
    impure: ClassVar[bool] = False
    """Whether evaluating this node has an effect."""
    symbol_field: ClassVar[str | None] = None
    """The field that tells more of a node than its class does: its operator, or its buffer."""
    __match_args__: ClassVar[tuple[str, ...]]
    operands: tuple[Any, ...]
    """The fields that are nodes, with tuples flattened."""
    symbols: Symbols

    def __init_subclass__(cls) -> None:
        if cls.interned:  # `__new__` has set the fields, and a dataclass keeps this `__init__`
            cls.__init__ = object.__init__  # type: ignore[method-assign]
            cls.__doc__ = cls.__doc__ or cls.__name__  # Python 3.10 would ask for its signature

    def __new__(cls, *fields: Any) -> Any:
        if not cls.interned:
            return object.__new__(cls)
        key = (cls, *[id(field) if isinstance(field, Node) else _key(field) for field in fields])
        reference = _live.get(key)
        if reference is None or (node := reference()) is None:
            node = object.__new__(cls)
            node.__dict__.update(zip(cls.__match_args__, fields, strict=True))
            node._finish(fields)
            node = _intern(key, node)
        return node

    def __post_init__(self) -> None:
        """A node that is not interned is a leaf, and a symbol of its own."""
        self.__dict__.update(operands=(), symbols=frozenset([self]))

    def _finish(self, fields: tuple[Any, ...]) -> None:
        state, operands = self.__dict__, []
        for field in fields:
            if isinstance(field, Node):
                operands.append(field)
            elif _holds_nodes(field):
                operands.extend(field)
        own = [type(self), EFFECT] if self.impure else [type(self)]
        if self.symbol_field:
            own.append(state[self.symbol_field])
        state["operands"], state["symbols"] = tuple(operands), join_symbols(own, operands)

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


def join_symbols(own: Iterable[object], parts: Iterable[Any]) -> Symbols:
    """`own` and the symbols of `parts`. Most nodes add nothing new, and share an operand's set."""
    joined: Symbols = frozenset()
    for part in parts:
        if joined <= (symbols := part.symbols):
            joined = symbols
        elif not symbols <= joined:
            joined |= symbols
    return joined if joined.issuperset(own) else joined.union(own)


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


def nodes_with(symbols: Collection[object], roots: Iterable[N]) -> list[N]:
    """As `postorder`, but only the nodes in or under which one of `symbols` occurs."""

    def having(nodes: Iterable[N]) -> list[N]:
        return [node for node in nodes if not node.symbols.isdisjoint(symbols)]

    found = having(roots)
    return found and postorder(found, operands=lambda node: having(node.operands))


def rewrite(
    root: N,
    rule: Callable[[N], N],
    done: dict[N, N] | None = None,
    only: Collection[object] | None = None,
) -> N:
    """Rebuild `root` from the leaves up through `rule`. `done` holds results, and gains more.

    A part in which none of the symbols `only` occurs is left as it is.
    """
    done = {} if done is None else done
    pending = [(root, False)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            done[node] = rule(node.with_operands([done[each] for each in node.operands]))
        elif node in done:
            continue
        elif only is not None and node.symbols.isdisjoint(only):
            done[node] = node
        elif node.operands:
            pending.append((node, True))
            pending += [(each, False) for each in node.operands[::-1] if each not in done]
        else:
            done[node] = rule(node)
    return done[root]


def substitute(root: N, replacements: Mapping[Any, N]) -> N:
    """`root` with the given nodes replaced, all at once."""
    return rewrite(root, lambda node: node, dict(replacements)) if replacements else root
