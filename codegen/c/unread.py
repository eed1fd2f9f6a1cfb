"""Marks the variables that nothing reads, which -Wall would otherwise call unused."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from .text.syntax import Lines

_READ = re.compile(r"(?<![\w.])[A-Za-z]\w*\b(?! = )")
_ELEMENT_ASSIGNED = re.compile(r"^\s*\w+(?=\[)")


def mark_unread_parameters(names: Iterable[str], body: Lines) -> Lines:
    read = set(_READ.findall("\n".join(body)))
    marks = " ".join(f"(void){name};" for name in names if name not in read)
    return [marks, *body] if marks else body


def mark_unread(lines: Lines, declared: Mapping[int, str]) -> Lines:
    """`declared` gives the name that each of some lines declares."""
    marked = list(lines)
    read: set[str] = set()
    for at in reversed(range(min(declared, default=len(lines)), len(lines))):
        if at in declared and declared[at] not in read:
            marked[at] += f" (void){declared[at]};"
        read.update(_READ.findall(_ELEMENT_ASSIGNED.sub("", lines[at])))
    return marked
