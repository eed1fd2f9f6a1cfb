"""Tags for the operations declared in a scope."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..ir.errors import ArgumentError

_scope_tag: ContextVar[str | None] = ContextVar("scope_tag", default=None)


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Tags every operation declared inside. Works as a `with` block and as a decorator."""
    if _scope_tag.get() is not None:
        raise ArgumentError(f"tag_scope({tag!r}) is inside another tag_scope. Use one at a time.")
    token = _scope_tag.set(tag)
    try:
        yield
    finally:
        _scope_tag.reset(token)


def resolve_tag(tag: str) -> str:
    scoped = _scope_tag.get()
    if scoped is not None and tag:
        raise ArgumentError(f"tag={tag!r} is given inside tag_scope({scoped!r}). Drop one of them.")
    return tag if scoped is None else scoped
