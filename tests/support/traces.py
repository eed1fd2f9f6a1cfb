"""Looks at what a pass of the pipeline leaves of a schedule."""

import tensorexpr as tx
from tensorexpr.ir.expr import Binary, Const, Select
from tensorexpr.ir.stmt import For, If, all_nodes, walk


def after(name, s, args):
    return tx.lower(s, args).trace("avx2")[name].body


def is_plain(statement):
    """Whether it has no test, clamp or division, and its inner loops have constant bounds."""
    costly = ("min", "max", "//", "%")
    inner = list(walk(statement))
    return not (
        any(isinstance(each, If) for each in inner)
        or any(isinstance(each, For) and not isinstance(each.stop, Const) for each in inner)
        or any(
            isinstance(node, Select) or (isinstance(node, Binary) and node.op in costly)
            for node in all_nodes(statement)
        )
    )


def loops_named(body, name):
    return [each for each in walk(body) if isinstance(each, For) and each.var.name == name]
