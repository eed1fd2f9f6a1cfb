"""Data tiling: contractions on packed operands, with layouts chosen for each target."""

from .encodings import Encoding, encoding
from .layout import Layout, OperandLayout
from .packing import pack
from .winograd import winograd

__all__ = ["Encoding", "Layout", "OperandLayout", "encoding", "pack", "winograd"]
