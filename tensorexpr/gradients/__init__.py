"""Reverse-mode differentiation of tensors, into ordinary tensors."""

from .gradient import gradient, gradients, inside_recurrences

__all__ = ["gradient", "gradients", "inside_recurrences"]
