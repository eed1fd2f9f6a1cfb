"""Hoists buffers out of serial loops, and gives each a place on the stack or in the heap block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from ...ir.expr import Expr, index, maximum
from ...ir.memory import ALIGNMENT, Buffer, Storage
from ...ir.node import substitute
from ...ir.stmt import (
    NOTHING,
    Allocate,
    Function,
    Invoke,
    Scalar,
    Stmt,
    block,
    children,
    is_parallel,
    map_children,
    rewrite_expressions,
    statements_of,
    walk,
)
from ..analysis.accesses import replace_buffers
from .heap_layout import lay_out, lifetimes

STACK_BYTES = 32 << 10
"""What one thread's buffers may take of its stack."""


def hoist_allocations(body: Stmt) -> Stmt:
    """Declares each buffer once: on entry, or at the top of the parallel loop that it is in."""
    shared = _declared(body)

    def strip(statement: Stmt) -> Stmt:
        if _is_memory(statement):
            return NOTHING
        if is_parallel(statement):
            return replace(statement, body=hoist_allocations(statement.body))
        return map_children(statement, strip)

    stripped = strip(_separate_private_copies(body))
    return block([*map(Allocate, shared), *statements_of(stripped)]) if shared else stripped


def plan_storage(function: Function) -> Function:
    """Small buffers go on the stack. The others share heap memory where their lifetimes allow."""
    body = _separate_private_copies(function.body)
    stack_used = max(map(_stack_bytes, function.callees), default=0)
    thread_sizes: list[Expr | None] = []

    def place_private(statement: Stmt) -> Stmt:
        nonlocal stack_used
        if not is_parallel(statement):
            return map_children(statement, place_private)
        inside, stack, heap = _place(statement.body, STACK_BYTES)
        stack_used = max(stack_used, stack)
        thread_sizes.append(heap)
        return replace(statement, body=inside)

    # The calling thread has both kinds on its stack, and those inside parallel loops are busier.
    body = place_private(body)
    body, _, shared = _place(body, STACK_BYTES - stack_used)
    placed = replace(
        function, body=body, shared_scratch=shared, thread_scratch=_greatest(thread_sizes)
    )
    return _with_room_for_callees(placed) if function.callees else placed


def _with_room_for_callees(function: Function) -> Function:
    """They run one at a time, each with all of the block that follows the caller's buffers."""
    callees = {callee.name: callee for callee in function.callees}
    start = index(0) if function.shared_scratch is None else function.shared_scratch
    ends, parts = [function.shared_scratch], [function.thread_scratch]

    def place(node: Expr) -> Expr:
        if not isinstance(node, Invoke):
            return node
        callee = callees[node.name]
        pairs = zip(callee.params, node.args, strict=True)
        given = {param.var: value for param, value in pairs if isinstance(param, Scalar)}
        if callee.shared_scratch is not None:
            ends.append(start + substitute(callee.shared_scratch, given))
        if callee.thread_scratch is not None:
            parts.append(substitute(callee.thread_scratch, given))
        is_idle = callee.shared_scratch is None and callee.thread_scratch is None
        return node if is_idle else Invoke(node.name, node.args, start, node.site)

    body = rewrite_expressions(function.body, place)
    return replace(
        function, body=body, shared_scratch=_greatest(ends), thread_scratch=_greatest(parts)
    )


def _greatest(sizes: Iterable[Expr | None]) -> Expr | None:
    distinct = dict.fromkeys(size for size in sizes if size is not None)
    return reduce(maximum, distinct) if distinct else None


def _stack_bytes(function: Function) -> int:
    """At least as much as `function` has on the stack at any time."""
    placed = (each for each in walk(function.body) if isinstance(each, Allocate))
    sizes = (each.buffer.constant_bytes or 0 for each in placed if each.storage == "stack")
    return min(sum(sizes), STACK_BYTES)


def storage_of(function: Function) -> dict[Buffer, Storage]:
    """Where `plan_storage` put each buffer of the loop nest: "heap" if any copy is there."""
    places: dict[Buffer, set[Storage]] = defaultdict(set)
    for statement in walk(function.body):
        if isinstance(statement, Allocate) and statement.storage in ("stack", "heap"):
            places[statement.buffer.original].add(statement.storage)
    return {buffer: "heap" if "heap" in kinds else "stack" for buffer, kinds in places.items()}


def _is_memory(statement: Stmt) -> bool:
    return isinstance(statement, Allocate) and statement.storage == "memory"


def _declared(body: Stmt) -> dict[Buffer, None]:
    """The buffers without a place that `body` allocates outside its parallel loops."""
    if isinstance(body, Allocate):
        return {body.buffer: None} if body.storage == "memory" else {}
    if is_parallel(body):
        return {}
    return {buffer: None for child in children(body) for buffer in _declared(child)}


def _separate_private_copies(body: Stmt) -> Stmt:
    """Renames a parallel loop's buffers that are also declared outside, as in a peeled tail."""
    shared = _declared(body)

    def visit(statement: Stmt) -> Stmt:
        if not is_parallel(statement):
            return map_children(statement, visit)
        twins = [buffer for buffer in _declared(statement.body) if buffer in shared]
        return replace_buffers(statement, {twin: twin.reshaped(twin.shape) for twin in twins})

    return visit(body)


def _place(body: Stmt, stack_bytes: int) -> tuple[Stmt, int, Expr | None]:
    """`body` with its buffers declared first, and the bytes of stack and of heap that they take."""
    alive = lifetimes(body)
    stack: set[Buffer] = set()
    used = 0
    sizes = {buffer: size for buffer in alive if (size := buffer.constant_bytes) is not None}
    for buffer in sorted(sizes, key=sizes.__getitem__):
        size = -(-max(sizes[buffer], 1) // ALIGNMENT) * ALIGNMENT
        if used + size <= stack_bytes:
            stack.add(buffer)
            used += size
    offsets, heap = lay_out({b: span for b, span in alive.items() if b not in stack})

    def declare(statement: Stmt) -> Stmt:
        if not (isinstance(statement, Allocate) and statement.storage == "memory"):
            return statement
        buffer = statement.buffer
        return (
            Allocate(buffer, "stack")
            if buffer in stack
            else Allocate(buffer, "heap", offsets[buffer])
        )

    return block(map(declare, statements_of(hoist_allocations(body)))), used, heap
