"""The loop IR as C11 with GCC vector types and OpenMP."""

from .function import Emitter, emit

__all__ = ["Emitter", "emit"]
