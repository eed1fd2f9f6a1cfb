"""Makes a failing script smaller, for as long as it fails in the same way."""

import ast

from .generate.script import execute


def shrink(text, still_fails, most_tries=300):
    tried, position, progress = {text}, 0, False
    while len(tried) <= most_tries:
        candidates = list(_smaller(ast.parse(text)))
        if position >= len(candidates):
            if not progress:
                break
            position, progress = 0, False
            continue
        candidate = candidates[position]()
        if candidate not in tried and _is_complete(candidate):
            tried.add(candidate)
            if still_fails(candidate):
                text, progress = candidate, True
                continue
        position += 1
    return text


def _is_complete(text):
    """Whether no edit has left a name undefined. Trying that here spares a trip to a worker."""
    try:
        return {"s", "args", "sizes", "options"} <= execute(text).keys()
    except NameError:
        return False
    except Exception:
        return True


def _smaller(tree):
    """For each edit, a function that returns the edited text. The boldest come first."""

    def edit(holder, field, value):
        def edited():
            original = getattr(holder, field)
            setattr(holder, field, value)
            text = ast.unparse(tree) + "\n"
            setattr(holder, field, original)
            return text

        return edited

    def replacing(holder, field, at, items):
        old = getattr(holder, field)
        return edit(holder, field, [*old[:at], *items, *old[at + 1 :]])

    for at in reversed(range(2, len(tree.body))):
        yield replacing(tree, "body", at, [])
    assigned = {ast.unparse(s.targets[0]): s for s in tree.body if isinstance(s, ast.Assign)}
    for name in (name for name in assigned if name.startswith("T") and "," not in name):
        if "outputs" in assigned:
            yield edit(assigned["outputs"].value, "elts", [ast.Name(name)])
    if "options" in assigned:
        yield edit(assigned["options"], "value", ast.Dict([], []))
    for holder in ast.walk(tree):
        for field, value in ast.iter_fields(holder):
            if isinstance(value, ast.expr):
                yield from (edit(holder, field, part) for part in _parts(value))
            elif isinstance(value, list) and field != "body":
                for at, item in enumerate(value):
                    if isinstance(holder, ast.List) or getattr(item, "arg", "") in (
                        "where",
                        "init",
                    ):
                        yield replacing(holder, field, at, [])
                    yield from (replacing(holder, field, at, [part]) for part in _parts(item))


def _parts(node):
    """The operands that could stand for an expression which reads a tensor."""
    match node:
        case ast.BinOp(left, _, right):
            parts = [left, right]
        case ast.UnaryOp(_, operand):
            parts = [operand]
        case ast.Call(ast.Attribute(_, "if_then_else" | "min" | "max" | "abs" | "floor" | "ceil")):
            parts = [] if node.keywords else node.args[-2:]
        case _:
            parts = []
    return [p for p in parts if any(isinstance(n, ast.Subscript) for n in ast.walk(p))]
