"""plot_roofline: each stage of a profile against the machine's limits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..profiling.profile import Profile, require_profile
from .extras import needing_matplotlib

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_roofline(profile: Profile) -> Figure:
    """A matplotlib figure of each stage's rate under this machine's roofs, and of the slowest.

    `profile` is that of a kernel that was built with `profile=True` and has been called.
    """
    require_profile(profile, "plot_roofline")
    with needing_matplotlib("plot_roofline"):
        from .roofline_drawing import draw
    return draw(profile)
