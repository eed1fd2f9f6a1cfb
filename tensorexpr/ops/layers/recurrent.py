"""Recurrent layers, over sequences of shape (steps, batch, features).

A cell is written as for one step, but on tensors that hold all steps. Those that depend on the
state become cells of the recurrence, and the input's projection stays one product outside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import working_type
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast
from ...tensor.extents import Preconditions
from ...tensor.recurrence import recurrence
from ...tensor.scalar import if_then_else
from ...tensor.tensor import Tensor
from ..contractions import dense
from ..elementwise import add, multiply, sigmoid, subtract, tanh
from ..operands import takes_arrays
from ..precision import rounded
from ..shapes import check_float, check_indices, check_tensor, replaced, stage
from .parameters import check_shape

Activation = Callable[[Tensor], Tensor]


class _Layer:
    """What the three layers share: their shapes, the input's projection, and the recurrence."""

    def __init__(
        self, owner: str, data: Tensor, weight: Tensor, hidden_weight: Tensor, gates: str
    ) -> None:
        check_float(owner, data)
        check_tensor(owner, data, rank=3)
        check_tensor(owner, hidden_weight, rank=2)
        self._owner, self._data, self._gates, self._needs = owner, data, gates, Preconditions()
        self._steps, self._batch, features = data.shape
        self.width, self.dtype = hidden_weight.shape[1], working_type(data.dtype)
        self._weight = weight
        self.check(weight, self.width * len(gates), features)
        self.check(hidden_weight, self.width * len(gates), self.width)

    def check(self, tensor: Tensor | None, *shape: Expr) -> None:
        if tensor is not None:
            check_shape(self._needs, self._owner, tensor, shape)

    def projected(self, bias: Tensor | None) -> Tensor:
        self.check(bias, self.width * len(self._gates))
        return dense(self._data, self._weight, bias, self.dtype)

    def part(self, stacked: Tensor, gate: str, axis: int = -1, gates: str = "") -> Tensor:
        """The share of one gate, of a tensor that has all of them along `axis`."""
        axis, start = axis % stacked.ndim, self.width * (gates or self._gates).index(gate)

        def body(*at: Expr) -> Expr:
            return stacked(*replaced(at, [axis], [at[axis] + start]))

        shape = replaced(stacked.shape, [axis], [self.width])
        return stage(shape, body, f"{self._owner}_{gate}", "injective")

    def run(
        self,
        cell: Callable[..., Sequence[Tensor]],
        initial: Sequence[Tensor | None],
        lengths: Tensor | None,
        reverse: bool,
    ) -> list[Tensor]:
        """The first state after each step, and then each state after the last.

        The state at index t lies between the steps t - 1 and t, whichever way the layer runs.
        """
        for state in initial:
            self.check(state, self._batch, self.width)
        if lengths is not None:
            check_indices(self._owner, lengths)
            self.check(lengths, self._batch)
        name, shape = self._owner, [self._steps, self._batch, self.width]
        before, after = (1, 0) if reverse else (0, 1)

        def while_running(step: Expr, b: Expr, value: Expr, other: Any) -> Expr:
            return value if lengths is None else if_then_else(step < lengths(b), value, other)

        def entering(state: Tensor) -> Tensor:
            def body(t: Expr, b: Expr, j: Expr) -> Expr:
                return state(t + before, b, j)

            return stage(shape, body, f"{name}_before", "injective", "tbj")

        def advance(states: Sequence[Tensor], t: Expr, b: Expr, j: Expr) -> list[Expr]:
            step, values = t - after, []
            for state, first, new in zip(
                states, initial, cell(*map(entering, states)), strict=True
            ):
                value = while_running(step, b, new(step, b, j), state(step + before, b, j))
                start = cast(0 if first is None else first(b, j), self.dtype)
                values.append(if_then_else(t.equal(self._steps * before), start, value))
            return values

        types = [self.dtype] * len(initial)
        states = recurrence([self._steps + 1, *shape[1:]], advance, types, name)

        def output(t: Expr, b: Expr, j: Expr) -> Expr:
            return cast(while_running(t, b, states[0](t + after, b, j), 0), self._data.dtype)

        def last(state: Tensor) -> Tensor:
            def body(b: Expr, j: Expr) -> Expr:
                return cast(state(self._steps * after, b, j), self._data.dtype)

            return stage(shape[1:], body, f"{name}_last", "injective", "bj")

        results = stage(shape, output, f"{name}_output", "injective", "tbj"), *map(last, states)
        return [self._needs.attached_to(result) for result in results]


def _order(owner: str, gates: Any, letters: str) -> str:
    if not isinstance(gates, str) or sorted(gates) != sorted(letters):
        raise ArgumentError(f"{owner}: gates is {gates!r}. Use some order of {letters}.")
    return gates


@takes_arrays
def rnn(
    data: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    initial: Tensor | None = None,
    lengths: Tensor | None = None,
    reverse: bool = False,
    activation: Activation = tanh,
) -> tuple[Tensor, Tensor]:
    """h = activation(x @ weight.T + bias + h @ hidden_weight.T), at each step and at the last."""
    layer = _Layer("rnn", data, weight, hidden_weight, "h")
    projected, (squash,) = layer.projected(bias), _activations("rnn", [activation], 1)

    def cell(h: Tensor) -> list[Tensor]:
        return [squash(add(projected, dense(h, hidden_weight, None, layer.dtype)))]

    outputs, last = layer.run(cell, [initial], lengths, reverse)
    return outputs, last


@takes_arrays
def gru(
    data: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
    initial: Tensor | None = None,
    lengths: Tensor | None = None,
    reverse: bool = False,
    gates: str = "rzn",
    activations: Sequence[Activation] = (sigmoid, tanh),
    reset_after: bool = True,
) -> tuple[Tensor, Tensor]:
    """The state of a gated recurrent unit, at each step and at the last.

    `gates` is the order of the reset, update and new gates in the weights. The reset applies after
    the product with `hidden_weight`, as in torch, or else to the state before it.
    """
    layer = _Layer("gru", data, weight, hidden_weight, _order("gru", gates, "rzn"))
    layer.check(hidden_bias, hidden_weight.shape[0])
    projected, (gate, squash) = layer.projected(bias), _activations("gru", activations, 2)

    def cell(h: Tensor) -> list[Tensor]:
        def product(state: Tensor, name: str) -> Tensor:
            offset = None if hidden_bias is None else layer.part(hidden_bias, name)
            return dense(state, layer.part(hidden_weight, name, 0), offset, layer.dtype)

        reset, update = (gate(add(layer.part(projected, each), product(h, each))) for each in "rz")
        kept = multiply(reset, product(h, "n")) if reset_after else product(multiply(reset, h), "n")
        new = squash(add(layer.part(projected, "n"), kept))
        return [add(new, multiply(update, subtract(h, new)))]

    outputs, last = layer.run(cell, [initial], lengths, reverse)
    return outputs, last


@takes_arrays
def lstm(
    data: Tensor,
    weight: Tensor,
    hidden_weight: Tensor,
    bias: Tensor | None = None,
    initial: Tensor | None = None,
    initial_cell: Tensor | None = None,
    lengths: Tensor | None = None,
    reverse: bool = False,
    gates: str = "ifgo",
    activations: Sequence[Activation] = (sigmoid, tanh, tanh),
    peepholes: Tensor | None = None,
    coupled: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The hidden state of an LSTM at each step and at the last, and its last cell state.

    `gates` is the order of the input, forget, candidate (g) and output gates in the weights, and
    without g in `peepholes`. If `coupled`, the forget gate is 1 less the input gate.
    """
    layer = _Layer("lstm", data, weight, hidden_weight, _order("lstm", gates, "ifgo"))
    layer.check(peepholes, layer.width * 3)
    projected, (gate, squash, emit) = layer.projected(bias), _activations("lstm", activations, 3)

    def cell(h: Tensor, c: Tensor) -> list[Tensor]:
        sums = add(projected, dense(h, hidden_weight, None, layer.dtype))

        def opening(name: str, seen: Tensor) -> Tensor:
            if peepholes is None:
                return gate(layer.part(sums, name))
            peephole = layer.part(peepholes, name, gates=gates.replace("g", ""))
            return gate(add(layer.part(sums, name), multiply(seen, rounded(peephole, layer.dtype))))

        admit = opening("i", c)
        keep = subtract(1, admit) if coupled else opening("f", c)
        new = add(multiply(keep, c), multiply(admit, squash(layer.part(sums, "g"))))
        return [multiply(opening("o", new), emit(new)), new]

    outputs, last, last_cell = layer.run(cell, [initial, initial_cell], lengths, reverse)
    return outputs, last, last_cell


def _activations(owner: str, given: Any, count: int) -> Sequence[Activation]:
    if not isinstance(given, tuple | list) or len(given) != count or not all(map(callable, given)):
        raise ArgumentError(
            f"{owner}: the activations are {given!r}. Give {count} functions such as ops.tanh."
        )
    return given
