"""Syntax colours, by pygments. Importing this fails if that is not installed."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from .palette import AMBER, BLUE, GREEN, MUTED, PURPLE, RED

_COLOURS = {
    Token.Comment.Preproc: PURPLE,
    Token.Comment: MUTED,
    Token.Keyword.Type: GREEN,
    Token.Keyword: RED,
    Token.Operator.Word: RED,
    Token.Name.Builtin: PURPLE,
    Token.Name.Function: PURPLE,
    Token.Literal.String: GREEN,
    Token.Literal.Number: BLUE,
}
_LOOP_NEST_WORDS = {
    **dict.fromkeys(("allocate", "prefetch"), RED),
    **dict.fromkeys(("parallel", "vectorized", "unrolled"), AMBER),
}


def coloured_runs(source: str, language: str) -> list[tuple[str | None, str]]:
    """The language "loops" is that of a printed loop nest: Python with a few more words."""
    words = _LOOP_NEST_WORDS if language == "loops" else {}

    def colour_of(token: tuple[Any, str]) -> str | None:
        kind, word = token
        return words.get(word) or next((c for each, c in _COLOURS.items() if kind in each), None)

    lexer = get_lexer_by_name("python" if words else language, ensurenl=False)
    runs = groupby(lexer.get_tokens(source), colour_of)
    return [(colour, "".join(word for _, word in run)) for colour, run in runs]
