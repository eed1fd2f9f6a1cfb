"""A group of a large program as a C function, and the way to call it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...ir.stmt import For, Function, Stmt, Store, all_nodes, statements_of, walk
from . import scratch
from .entry_points import SCRATCH, TEAM, Parameter, definition
from .operations.externs import CALLBACK, STATUS, callback_type
from .statements import Statements, calls_python, may_fail, outlined_attribute
from .text.prelude import Prelude
from .text.syntax import call

_MIN_ACCUMULATORS = 8


@dataclass(frozen=True)
class Callee:
    name: str
    head: str
    parameters: Sequence[Parameter]
    implicit: Sequence[Parameter]
    """The last parameters, which the IR does not have."""
    outlined: Sequence[str]
    text: str

    @classmethod
    def of(
        cls, c: Prelude, function: Function, parameters: Sequence[Parameter], body: Statements
    ) -> Callee:
        nodes = all_nodes(function.body)
        needs = {
            SCRATCH: scratch.is_needed(function),
            TEAM: scratch.is_per_thread(function),
            Parameter("int *", STATUS): may_fail(nodes),
            Parameter(callback_type(c), CALLBACK): calls_python(nodes),
        }
        implicit = [parameter for parameter, is_needed in needs.items() if is_needed]
        name, parameters = f"tx_{function.name}", [*parameters, *implicit]
        head = f"{outlined_attribute(c)} void {name}"
        body.keeps_loops = _has_register_tile(function.body)
        unread = [f"(void){TEAM.name};"] * (TEAM in implicit)  # only OpenMP's directives name it
        text = definition(head, parameters, [*unread, *body.body()])
        return cls(name, head, parameters, implicit, body.outlined, text)

    @property
    def size(self) -> int:
        return sum(map(len, (*self.outlined, self.text)))

    def definition(self, linkage: str) -> str:
        return "\n\n".join([*self.outlined, f"{linkage} {self.text}"])

    def declaration(self, linkage: str) -> str:
        return f"{linkage} {call(self.head, *self.parameters)};"

    def call(self, arguments: Sequence[str], block: str) -> str:
        """`block` is where its scratch starts."""
        implicit = (block if each is SCRATCH else each.name for each in self.implicit)
        return call(self.name, *arguments, *implicit)


def _has_register_tile(body: Stmt) -> bool:
    """Its time then goes to a loop that is unrolled already.

    gcc would spend half of its own on unrolling the loops that feed the tile and store it.
    """

    def accumulates(each: Stmt) -> bool:
        return (
            isinstance(each, Store) and each.buffer.lanes > 1 and each.buffer in each.value.symbols
        )

    loops = (each for each in walk(body) if isinstance(each, For))
    return any(sum(map(accumulates, statements_of(x.body))) >= _MIN_ACCUMULATORS for x in loops)
