"""The loop IR as C11 with GCC vector types and OpenMP."""

from .function import emit

__all__ = ["emit"]
