"""The chart of every comparison that has a target."""

from __future__ import annotations

from pathlib import Path

from .results import Results

_COLOURS = ("#8fb8de", "#1f5f9e", "#e0a458", "#6a994e")


def draw(results: Results, path: Path) -> None:
    """Bars grow from 1, a tie, on a logarithmic scale, so that losses look as large as wins."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = [row for row in results.rows if row.ratio and row.target]
    if not rows:
        return
    cases = list(dict.fromkeys((row.group, row.case) for row in rows))
    counts = sorted({row.threads for row in rows})
    height = 0.8 / len(counts)
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for slot, threads in enumerate(counts):
        own = [row for row in rows if row.threads == threads]
        bars = axes.barh(
            [cases.index((row.group, row.case)) - 0.4 + (slot + 0.5) * height for row in own],
            [row.ratio - 1 for row in own],
            height,
            left=1,
            color=_COLOURS[slot % len(_COLOURS)],
            label=f"{threads} thread{'s' * (threads > 1)}",
        )
        axes.bar_label(bars, [f"{row.ratio:.2f}" for row in own], padding=3, fontsize=7)
    places = [cases.index((row.group, row.case)) for row in rows]
    targets = [row.target for row in rows]
    tops, bottoms = ([place + side for place in places] for side in (-0.45, 0.45))
    axes.vlines(targets, tops, bottoms, color="#c1121f", linewidth=1.2, label="target")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_xscale("log", base=2)
    extremes = [1, *targets, *(row.ratio for row in rows)]
    axes.set_xlim(min(extremes) / 1.4, max(extremes) * 1.4)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(cases)), [f"{group}: {case}" for group, case in cases], fontsize=8)
    axes.set_ylim(len(cases) - 0.4, -0.6)
    axes.set_xlabel("the fastest peer's time over tensorexpr's (further right is better)")
    axes.set_title(results.machine, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(counts) + 1, frameon=False)
    path.parent.mkdir(exist_ok=True)
    # The same results then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "tensorexpr", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
