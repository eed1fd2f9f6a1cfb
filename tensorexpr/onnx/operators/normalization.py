"""The normalisation layers, and losses."""

from __future__ import annotations

from typing import Any

from ... import ops
from ...ir import dtypes
from ...ops.precision import rounded
from ...ops.shapes import one_axis
from ...tensor.extents import known
from ...tensor.tensor import Tensor
from ..node import Node
from ..registry import converts
from ..values import type_name
from .shapes import has_shape, reshaped


@converts("BatchNormalization", since=9)
def _batch_normalization(node: Node) -> Tensor | tuple[Tensor, ...]:
    given, gamma, beta, *running = node.tensors()
    data = ops.expand_dims(given, 1) if given.ndim == 1 else given
    if not node.get("training_mode"):
        result = ops.batch_norm(data, gamma, beta, running[0], running[1], 1, node["epsilon"])
        return reshaped(result, given.shape)
    result = ops.batch_norm(data, gamma, beta, epsilon=node["epsilon"])
    wide = rounded(data, dtypes.working_type(data.dtype))
    current, momentum = ops.moments(wide, [0, *range(2, data.ndim)]), node["momentum"]
    updated = (
        rounded(ops.add(ops.multiply(old, momentum), ops.multiply(new, 1 - momentum)), old.dtype)
        for old, new in zip(running, current, strict=True)
    )
    return reshaped(result, given.shape), *updated


def _trailing_axes(node: Node) -> range:
    rank = node.tensor(0).ndim
    return range(one_axis(node.op_type, node["axis"], rank), rank)


def _spread(parameter: Tensor, data: Tensor, axes: range) -> Tensor:
    """A scale or a bias, broadcast to the dimensions that are normalised."""
    shape, extra = data.shape[axes.start :], max(parameter.ndim - len(axes), 0)
    parameter = reshaped(parameter, parameter.shape[extra:])
    return parameter if has_shape(parameter, shape) else ops.broadcast_to(parameter, shape)


def _differs_by_row(node: Node) -> bool:
    """Whether a scale or a bias has more than the dimensions that are normalised."""
    count = len(_trailing_axes(node))
    given = [node.tensor(key) for key in (1, 2) if node.has(key)]
    return any(known(extent) != 1 for each in given for extent in each.shape[:-count])


@converts("LayerNormalization")
def _layer_normalization(node: Node) -> Any:
    if _differs_by_row(node):
        return NotImplemented
    data, axes, epsilon = node.tensor(0), _trailing_axes(node), node["epsilon"]
    gamma = _spread(node.tensor(1), data, axes)
    beta = _spread(node.tensor(2), data, axes) if node.has(2) else None
    result = ops.layer_norm(data, gamma, beta, axes, epsilon)
    if not (node.wants(1) or node.wants(2)):
        return result
    stashed = rounded(data, type_name(node["stash_type"]))
    mean, variance = ops.moments(stashed, axes, keepdims=True)
    return result, mean, ops.rsqrt(ops.add(variance, epsilon))


@converts("RMSNormalization")
def _rms_normalization(node: Node) -> Any:
    if _differs_by_row(node):
        return NotImplemented
    data, axes = node.tensor(0), _trailing_axes(node)
    gamma = _spread(node.tensor(1), data, axes)
    data = rounded(data, dtypes.promote(data.dtype, gamma.dtype))
    return rounded(ops.rms_norm(data, gamma, axes, node["epsilon"]), gamma.dtype)


@converts("InstanceNormalization", since=6)
def _instance_normalization(node: Node) -> Tensor:
    return ops.instance_norm(node.tensor(0), node.tensor(1), node.tensor(2), node["epsilon"])


@converts("GroupNormalization")
def _group_normalization(node: Node) -> Any:
    if node.opset < 21:  # its parameters were for each group
        return NotImplemented
    data, gamma, beta = node.tensors()
    return ops.group_norm(data, node["num_groups"], gamma, beta, node["epsilon"])


@converts("LpNormalization")
def _lp_normalization(node: Node) -> Tensor:
    return ops.lp_normalize(node.tensor(0), node["p"], node["axis"])


@converts("LRN")
def _lrn(node: Node) -> Tensor:
    size, factors = node["size"], (node["alpha"], node["beta"], node["bias"])
    return ops.local_response_norm(node.tensor(0), size, *factors, before=(size - 1) // 2)


@converts("NegativeLogLikelihoodLoss")
def _negative_log_likelihood_loss(node: Node) -> Tensor:
    operands = node.tensor(0), node.tensor(1), node.optional(2)
    return ops.nll_loss(*operands, node.get("ignore_index"), node["reduction"])
