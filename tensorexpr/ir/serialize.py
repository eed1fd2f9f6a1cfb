"""A graph of objects as text, in which each stands once and is referred to by its number."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .node import postorder

Parts: TypeAlias = Callable[[Any], Sequence[Any]]
"""What an object consists of: other objects, text, numbers, None, and lists of all these."""

_PLAIN = (str, int, float, type(None))


class Serialized(NamedTuple):
    digest: str
    """Equal for two graphs if their parts are, whichever objects they are made of."""
    objects: list[Any]
    """In the order of their numbers, so those of two equal graphs correspond."""


def serialize(roots: Sequence[Any], parts: Parts) -> Serialized:
    """The graph may have cycles. Tuning logs hold these digests, so the text must stay as it is."""
    objects = {id(root): root for root in roots}
    rows: dict[int, list[str | int]] = {}

    def children(key: int) -> list[int]:
        row = rows[key] = []
        _append(parts(objects[key]), row, objects)
        return [word for word in row if isinstance(word, int)]

    order = postorder(list(objects), operands=children)
    numbers: dict[str | int, str] = {key: f"#{number}" for number, key in enumerate(order)}
    head = ", ".join(numbers[id(root)][1:] for root in roots)
    lines = (" ".join(map(numbers.get, rows[key], rows[key])) for key in order)  # type: ignore[arg-type]
    text = f"[{head}]" + "".join(f"{line}\n" for line in lines)
    return Serialized(hashlib.sha256(text.encode()).hexdigest(), [objects[key] for key in order])


def _append(values: Sequence[Any], row: list[str | int], objects: dict[int, Any]) -> None:
    """Adds the text of each plain value to `row`, and the id of each object."""
    row.append(str(len(values)))
    for value in values:
        if isinstance(value, _PLAIN):
            row.append(ascii(value))
        elif isinstance(value, (list, tuple)):
            _append(value, row, objects)
        else:
            objects[id(value)] = value
            row.append(id(value))
