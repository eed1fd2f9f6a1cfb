"""Runs scripts that import `tvm` or `topi` on tensorexpr. See docs/tvm.md."""

from .importer import install

__all__ = ["install"]
