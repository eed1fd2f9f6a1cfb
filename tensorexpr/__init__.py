"""A compiler for tensor expressions, with exact bounds and checked schedules."""

from . import ops, te
from .auto import auto_schedule, load_tuned, tune
from .codegen.callbacks import register_func
from .codegen.export import load
from .codegen.kernel import Kernel
from .codegen.target import resolve_target as target
from .datatiling import data_tile, encoding
from .display import plot_bounds
from .driver import build, lower
from .ir.errors import Error
from .reference import evaluate
from .report import analyze
from .tilegraph import tile_graph
from .verify import verify

__all__ = [
    "Error",
    "Kernel",
    "analyze",
    "auto_schedule",
    "build",
    "data_tile",
    "encoding",
    "evaluate",
    "load",
    "load_tuned",
    "lower",
    "ops",
    "plot_bounds",
    "register_func",
    "target",
    "te",
    "tile_graph",
    "tune",
    "verify",
]
