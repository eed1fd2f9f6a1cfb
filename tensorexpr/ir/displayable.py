"""The hooks by which higher layers say how the objects of lower ones are shown."""

from __future__ import annotations

from functools import singledispatch


@singledispatch
def as_html(value: object) -> str | None:
    """None makes a notebook fall back on another form."""
    return None


@singledispatch
def as_svg(value: object) -> str | None:
    return None


@singledispatch
def as_text(value: object) -> str:
    return repr(value)


class Displayable:
    """A notebook shows it in the forms that are registered for its class."""

    def _repr_html_(self) -> str | None:
        return as_html(self)

    def _repr_svg_(self) -> str | None:
        return as_svg(self)


class SourceText(str, Displayable):
    """A `str` that a notebook shows as code in `language`."""

    language: str

    @classmethod
    def of(cls, language: str, text: str) -> SourceText:
        source = cls(text)
        source.language = language
        return source
