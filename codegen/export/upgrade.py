"""Brings up to date the C of exports from release 0.1."""

from __future__ import annotations

import re
from dataclasses import replace

from ..c.entry_points import RUN_ON_TEAM, SIZE_FOR_TEAM, TEAM, Parameter, with_thread_scratch
from ..c.scratch import MAX_THREADS, THREADS, parallel_directive
from ..c.text.preamble import CONTRACTING, OWN_STORES_ONLY
from ..source import CSource

_STILL_STRICT = """\
#if defined(TX_STRICT_FP) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#endif"""
_NO_LOOP_VECTORS = """\
/* gcc's vectorizer can go wrong on loads of neighbouring elements, if masked or out of order. */
#ifndef __clang__
#pragma GCC optimize("no-tree-loop-vectorize")
#endif"""


def upgraded(source: CSource) -> CSource:
    return _with_safe_options(_with_contraction(_with_bounded_teams(source)))


def _with_safe_options(source: CSource) -> CSource:
    """It meets faults of gcc. In an old gcc, these pragmas would also undo -ffp-contract=off."""
    rules = [OWN_STORES_ONLY] * source.parallel + [_NO_LOOP_VECTORS, _STILL_STRICT]
    return replace(source, text="\n".join([*rules, source.text]))


def _with_contraction(source: CSource) -> CSource:
    """It leaves its FMAs to the compiler."""
    if not re.search(r"\b(float|double)\b", source.text):
        return source
    return replace(source, text=f"{CONTRACTING}\n{source.text}")


def _with_bounded_teams(source: CSource) -> CSource:
    """Its teams could outgrow the scratch block.

    Its three entry points end the text. Two become the static functions that take a team.
    """
    symbol, asking = source.symbol, f"{MAX_THREADS}()"
    start = source.text.rfind(f"\nsize_t {symbol}_scratch_bytes(")
    kept = source.text[start : source.text.rfind(f"\nint {symbol}(")]
    if asking not in kept:
        return source

    def taking_team(old: str, new: str, text: str) -> str:
        def head(found: re.Match[str]) -> str:
            listed = ", ".join(filter(None, [found[2], str(TEAM)]))
            return f"\nstatic {found[1]} {new}({listed}) {{\n  (void){THREADS};"

        return re.sub(rf"\n(\w+) {old}\((?:void(?=\)))?([^)]*)\) \{{", head, text, count=1)

    kept = kept.replace(asking, THREADS)
    kept = kept.replace(parallel_directive(False), parallel_directive(True))
    kept = taking_team(f"{symbol}_scratch_bytes", SIZE_FOR_TEAM, kept)
    kept = taking_team(f"{symbol}_run", RUN_ON_TEAM, kept)
    entry_points = with_thread_scratch(symbol, [Parameter(*each) for each in source.declarations])
    return replace(source, text=f"{source.text[:start]}{kept}\n{entry_points}\n")
