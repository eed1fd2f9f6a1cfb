"""Fused stacks of stages, cut into tiles, and the exact dependencies between the tiles."""

from .graph import TileGraph, tile_graph
from .stack import TileStack, tile_stack

__all__ = ["TileGraph", "TileStack", "tile_graph", "tile_stack"]
