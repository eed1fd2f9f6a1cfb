"""How a table of stages answers a key."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from ..ir.errors import UnknownNameError

_Row = TypeVar("_Row")


def only_match(found: Sequence[_Row], key: object, names: Iterable[str]) -> _Row:
    """The one stage that was `found` for `key`, among those called `names`."""
    if len(found) == 1:
        return found[0]
    name = getattr(key, "name", key)
    if found:
        raise UnknownNameError(f"{len(found)} stages are named {name}. Index by the tensor.")
    raise UnknownNameError(
        f"{name} is not a stage with loops; an input or an inlined stage has none. "
        f"Choose from {', '.join(names)}."
    )
