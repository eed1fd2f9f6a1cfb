"""Lays a small buffer out in scalar and vector variables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...ir.expr import Expr
from ...ir.memory import Buffer, Load
from ...ir.stmt import Stmt, Store, block
from ..bindings import bind
from ..vector.shuffles import Pick, rearrange, zero


class Slot(NamedTuple):
    """A variable, and the elements that its leading lanes hold."""

    register: Buffer
    elements: range

    def pick(self, element: int) -> Pick:
        return Load(self.register, ()), element - self.elements.start


class RegisterLayout:
    """Each vector in `vectors` (its elements and its lanes) that overlaps no earlier one is a
    variable. Any other element that is asked for becomes a scalar variable.
    """

    def __init__(self, buffer: Buffer, vectors: Iterable[tuple[range, int]]) -> None:
        self._buffer = buffer
        self._slots: dict[int, Slot] = {}
        for elements, lanes in vectors:
            if self._slots.keys().isdisjoint(elements):
                self._add(elements, lanes)

    def _add(self, elements: range, lanes: int) -> None:
        name = f"{self._buffer.name}.{elements.start}"
        slot = Slot(Buffer(name, self._buffer.dtype, (), lanes, self._buffer.original), elements)
        self._slots.update(dict.fromkeys(elements, slot))

    def slots(self, elements: Iterable[int]) -> list[Slot]:
        """The variables that hold these elements."""
        found: dict[Slot, None] = {}
        for element in elements:
            if element not in self._slots:
                self._add(range(element, element + 1), 1)
            found[self._slots[element]] = None
        return list(found)

    def read(self, elements: range, lanes: int) -> Expr:
        """A value of `lanes` lanes that starts with these elements."""
        if not self.slots(elements):
            return zero(self._buffer.dtype, lanes)
        picks = [self._slots[element].pick(element) for element in elements]
        return rearrange([*picks, *[None] * (lanes - len(picks))])

    def write(self, elements: range, value: Expr) -> Stmt:
        """Sets these elements from the leading lanes of `value`."""
        slots = self.slots(elements)
        result: list[Stmt] = []
        if len(slots) > 1:  # the value may read the variables that are about to change
            value = bind(f"{self._buffer.name}.value", value, result)
        for slot in slots:
            picks = [
                (value, element - elements.start) if element in elements else slot.pick(element)
                for element in slot.elements
            ]
            padding = [None] * (slot.register.lanes - len(picks))
            result.append(Store(slot.register, (), rearrange([*picks, *padding])))
        return block(result)
