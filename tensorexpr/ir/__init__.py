"""Expressions, loop statements and the algebra on them. Imports nothing else of tensorexpr."""
