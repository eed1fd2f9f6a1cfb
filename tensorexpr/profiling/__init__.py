"""Kernels that measure their own stages."""
