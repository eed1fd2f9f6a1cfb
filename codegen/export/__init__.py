"""Kernels as plain files: C, a header and a manifest."""
