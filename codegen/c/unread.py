"""Marks the parameters that nothing reads, which -Wall would otherwise call unused."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .text.syntax import Lines

_READ = re.compile(r"(?<![\w.])[A-Za-z]\w*\b(?! = )")


def mark_unread_parameters(names: Iterable[str], body: Lines) -> Lines:
    read = set(_READ.findall("\n".join(body)))
    marks = " ".join(f"(void){name};" for name in names if name not in read)
    return [marks, *body] if marks else body
