"""How tensorexpr's objects look in a notebook, and pictures of bounds."""

from . import renderers  # noqa: F401  (importing it registers them)
from .bounds_plot import plot_bounds

__all__ = ["plot_bounds"]
