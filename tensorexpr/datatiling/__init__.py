"""Data tiling: contractions on packed operands, with layouts chosen for each target."""

from .encodings import Encoding, encoding
from .layout import Layout, OperandLayout
from .plan import TilingPlan, data_tile

__all__ = ["Encoding", "Layout", "OperandLayout", "TilingPlan", "data_tile", "encoding"]
