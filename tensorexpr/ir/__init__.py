"""Expressions, loop statements and the algebra on them. Imports nothing else of tensorexpr."""

from . import printer  # noqa: F401 (it knows every kind of node, and says how each is shown)
from .arith import type_rules  # noqa: F401 (the operators of expressions go by them)
