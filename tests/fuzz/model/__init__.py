"""What a program may give, by IEEE 754, NumPy's types and the usual bounds on rounding errors.

It runs a case's own definitions with stand-ins for `te` and `ops`. It imports nothing of
tensorexpr, so a mistake that the compiler and `tx.evaluate` share is not made here too.
"""

import ast

import numpy as np

from . import operators
from .language import Language


def run(text, sizes, draw, is_serial=False):
    """The names that a script defines up to `outputs`. `draw(name, shape, dtype)` makes an input.

    With `is_serial`, a sum may be added up term by term, however long it is.
    """
    names = {"te": Language(sizes, draw, is_serial), "np": np}
    names["ops"] = operators.Operators(names["te"])
    with np.errstate(all="ignore"):
        for statement in ast.parse(text).body:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                exec(compile(ast.Module([statement], []), "<model>", "exec"), names)
            if "outputs" in names:
                break
    return names
