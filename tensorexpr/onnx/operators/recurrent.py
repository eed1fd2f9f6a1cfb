"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ... import ops
from ...ir.errors import ModelError
from ...ops.layers.parameters import chosen
from ...ops.layers.recurrent import Activation
from ...ops.shapes import check_tensor, describe
from ...tensor.extents import known
from ...tensor.tensor import Tensor
from ..node import Node
from ..registry import converts

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: ops.divide(x, ops.add(ops.abs(x), 1)), ()),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(ops.greater(x, alpha), x, 0), (1.0,)),
    "elu": (ops.elu, (1.0,)),
    "hardsigmoid": (ops.hardsigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: ops.add(ops.multiply(x, alpha), beta), (1.0, 0.0)),
    "scaledtanh": (lambda x, a, b: ops.multiply(ops.tanh(ops.multiply(x, b)), a), (1.0, 1.0)),
}
"""Each with the defaults of its alpha and beta, as far as it has them."""
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activation(name: str, supplies: Sequence[Iterator[float]], limit: float | None) -> Activation:
    """It uses up the next alpha and beta, if it has them. Its input is clipped to `limit`."""
    function, defaults = chosen("the activation", "its name", name.lower(), _ACTIVATIONS)
    parameters = list(map(next, supplies, defaults))
    return lambda x: function(x if limit is None else ops.clip(x, -limit, limit), *parameters)


def _activations(node: Node, usual: list[str], directions: int) -> list[list[Activation]]:
    names = node.get("activations") or usual * directions
    if len(names) < len(usual) * directions:
        raise ModelError(f"its activations are {names}. Give {len(usual)} for each direction.")
    supplies = [iter(node.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    limits = [node.get("clip")] * 2 + [None]  # an LSTM's third takes the cell, which is no gate
    return [
        [
            _activation(names[way * len(usual) + at], supplies, limits[at])
            for at in range(len(usual))
        ]
        for way in range(directions)
    ]


class _Direction:
    """One direction's share of a node's inputs, with the steps first."""

    def __init__(self, node: Node, number: int, reversals: Sequence[bool]) -> None:
        self._node, self._number, self._count = node, number, len(reversals)
        self.reverse = reversals[number]

    def share(self, key: str, axis: int = 0) -> Any:
        if (tensor := self._node.optional(key)) is None:
            return None
        if tensor.ndim < 2 or known(tensor.shape[axis]) != self._count:
            raise ModelError(
                f"its input {key} is {describe(tensor)}. Give it the extent {self._count} along "
                f"axis {axis}, one for each direction."
            )
        return ops.identity(tensor[(slice(None),) * axis + (self._number, ...)])

    def state(self, key: str) -> Any:
        return self.share(key, 1 if self._node.get("layout") else 0)

    def biases(self) -> Sequence[Any]:
        """That of the input, and that of the state."""
        return (None, None) if (both := self.share("B")) is None else ops.split(both, 2)

    def summed_bias(self) -> Tensor | None:
        return ops.add(*self.biases()) if self._node.has("B") else None


def _layer(
    node: Node, usual: list[str], run: Callable[..., Sequence[Tensor]]
) -> tuple[Tensor, ...]:
    """Stacks the results of `run(direction, activations, data, weight, hidden weight, ...)`."""
    reversals = chosen(node.op_type, "the direction", node["direction"], _DIRECTIONS)
    data, is_batch_first = node.tensor("X"), bool(node.get("layout"))
    check_tensor(node.op_type, data, rank=3)
    data = ops.transpose(data, (1, 0, 2)) if is_batch_first else data
    results = []
    for number, activations in enumerate(_activations(node, usual, len(reversals))):
        way = _Direction(node, number, reversals)
        shared = {
            "initial": way.state("initial_h"),
            "lengths": node.optional("sequence_lens"),
            "reverse": way.reverse,
        }
        results.append(run(way, activations, data, way.share("W"), way.share("R"), **shared))
    outputs, *states = zip(*results, strict=True)
    stacked = ops.stack(outputs, 1)
    stacked = ops.transpose(stacked, (2, 0, 1, 3)) if is_batch_first else stacked
    return stacked, *(ops.stack(each, int(is_batch_first)) for each in states)


@converts("RNN", since=7)
def _rnn(node: Node) -> tuple[Tensor, ...]:
    def run(way: _Direction, activations: Any, *operands: Any, **shared: Any) -> Sequence[Tensor]:
        shared |= {"bias": way.summed_bias(), "activation": activations[0]}
        return ops.rnn(*operands, **shared)

    return _layer(node, ["Tanh"], run)


@converts("GRU", since=7)
def _gru(node: Node) -> tuple[Tensor, ...]:
    def run(way: _Direction, activations: Any, *operands: Any, **shared: Any) -> Sequence[Tensor]:
        shared |= {"gates": "zrn", "activations": activations}
        shared["reset_after"] = bool(node["linear_before_reset"])
        return ops.gru(*operands, *way.biases(), **shared)

    return _layer(node, ["Sigmoid", "Tanh"], run)


@converts("LSTM", since=7)
def _lstm(node: Node) -> tuple[Tensor, ...]:
    def run(way: _Direction, activations: Any, *operands: Any, **shared: Any) -> Sequence[Tensor]:
        shared |= {"gates": "iofg", "activations": activations, "bias": way.summed_bias()}
        shared |= {"initial_cell": way.state("initial_c"), "peepholes": way.share("P")}
        shared["coupled"] = bool(node["input_forget"])
        return ops.lstm(*operands, **shared)

    return _layer(node, ["Sigmoid", "Tanh", "Tanh"], run)
