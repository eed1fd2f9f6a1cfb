"""Images at other sizes and positions."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from ... import ops
from ...ir.errors import ModelError
from ...ops.layers.parameters import chosen
from ...ops.layers.resampling import as_fraction
from ...ops.shapes import several_axes
from ...tensor.extents import difference, known
from ...tensor.tensor import Tensor
from ..node import Key, Node
from ..registry import converts


def _is_given(node: Node, key: Key) -> bool:
    """Opset 11 leaves an input out by making it empty."""
    return node.has(key) and (
        node.value(key) is None or 0 not in map(known, node.tensor(key).shape)
    )


def _for_each(axes: list[int], what: str, values: list[Any], count: int = 1) -> list[Any]:
    if len(values) != count * len(axes):
        raise ModelError(
            f"it has {len(values)} {what} for {len(axes)} axes. Give {count} for each."
        )
    return values


def _target(node: Node, axes: list[int]) -> dict[str, list[Any]]:
    """The `size`, the `scales`, or both, with an item for each of `axes`."""
    if _is_given(node, "scales") == _is_given(node, "sizes"):
        raise ModelError("it has both scales and sizes, or neither. Give one of them.")
    if _is_given(node, "scales"):
        return {
            "scales": _for_each(axes, "scales", list(map(as_fraction, node.array("scales").flat)))
        }
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if (pick := chosen(node.op_type, "keep_aspect_ratio_policy", policy, policies)) is None:
        return {"size": _for_each(axes, "sizes", node.extents("sizes"))}
    extents, sizes = [node.extent(0, axis) for axis in axes], node.integers("sizes")
    scale = pick(map(Fraction, _for_each(axes, "sizes", sizes), (n or 1 for n in extents)))
    size = [math.floor(n * scale + Fraction(1, 2)) for n in extents]
    return {"size": size, "scales": [scale] * len(axes)}


@converts("Resize", "Upsample", since=7)
def _resize(node: Node) -> Tensor:
    data = node.tensor(0)
    axes = several_axes(node.op_type, node.get("axes") or None, data.ndim)
    each = {"axes": axes, **_target(node, axes)}
    options = {
        "coordinates": node.get("coordinate_transformation_mode", "asymmetric"),
        "rounding": node.get("nearest_mode", "floor"),
        "sharpness": node.get("cubic_coeff_a", -0.75),
        "antialias": node.get("antialias", False),
        "exclude_outside": node.get("exclude_outside", False),
        "fill_value": node.get("extrapolation_value", 0),
    }
    if options["coordinates"] == "tf_crop_and_resize":
        ends = _for_each(axes, "ends in roi", [float(end) for end in node.array("roi").flat], 2)
        each["crop"] = list(zip(ends, ends[len(axes) :], strict=False))

    def is_changed(at: int) -> bool:
        return (
            ("scales" in each and each["scales"][at] != 1)
            or ("size" in each and difference(each["size"][at], data.shape[axes[at]]) != 0)
            or ("crop" in each and each["crop"][at] != (0, 1))
        )

    changed = list(filter(is_changed, range(len(axes))))
    options |= {name: [values[at] for at in changed] for name, values in each.items()}
    return ops.resize(data, method=node["mode"], **options) if changed else data


@converts("GridSample")
def _grid_sample(node: Node) -> Tensor:
    modes = node["mode"], node["padding_mode"], bool(node["align_corners"])
    return ops.grid_sample(node.tensor(0), node.tensor(1), *modes)


@converts("RoiAlign")
def _roi_align(node: Node) -> Tensor:
    data, boxes, batch_indices = node.tensors()
    mode = node.get("coordinate_transformation_mode", "output_half_pixel")
    aligned = chosen(
        node.op_type, "the mode", mode, {"half_pixel": True, "output_half_pixel": False}
    )
    size = node["output_height"], node["output_width"]
    sampling = node["spatial_scale"], node["sampling_ratio"], aligned, node["mode"]
    return ops.roi_align(data, boxes, batch_indices, size, *sampling)
