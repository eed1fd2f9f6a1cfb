"""The loop IR as C11 with GCC vector types and OpenMP."""

from .function import Emitter

__all__ = ["Emitter"]
