"""ONNX models as ordinary tensors. Only the modules of this package import `onnx`, on use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .model import Model


def from_onnx(model: Any, sizes: Mapping[str, int] | None = None) -> Model:
    """The tensors of an ONNX model, given as a path or as a ModelProto.

    `sizes` fixes named dimensions. The others become variables, so one kernel takes any size.
    """
    from .model import import_model
    from .source import Source

    return import_model(Source.of(model), sizes)
