"""What a script is told when it asks for a part of TVM that tensorexpr does not have."""

from __future__ import annotations

from ..ir.errors import Error


class AbsentModuleError(Error, ImportError):
    """A module of TVM is missing. Python would swallow a ModuleNotFoundError's message."""


class AbsentNameError(Error, AttributeError):
    """A name of TVM is missing."""


def explain(what: str) -> str:
    return (
        f"{what} is not available: tensorexpr provides TVM's tensor expressions and schedules, "
        "for CPUs only. See docs/tvm.md for what is absent, and what to use instead."
    )
