"""Operators that choose, place and order elements by their positions."""

from .gathers import gather_nd, reverse_sequence, take, take_along_axis
from .patterns import arange, eye, one_hot, tril, triu
from .pieces import depth_to_space, space_to_depth, split, stack, strided_slice, tile
from .scatters import bincount, scatter, scatter_add, scatter_nd, update_slice
from .sorting import argsort, sort, topk

__all__ = [
    "arange",
    "argsort",
    "bincount",
    "depth_to_space",
    "eye",
    "gather_nd",
    "one_hot",
    "reverse_sequence",
    "scatter",
    "scatter_add",
    "scatter_nd",
    "sort",
    "space_to_depth",
    "split",
    "stack",
    "strided_slice",
    "take",
    "take_along_axis",
    "tile",
    "topk",
    "tril",
    "triu",
    "update_slice",
]
