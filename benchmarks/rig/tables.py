"""Results as Markdown tables, which serve the terminal too, and their places in the docs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..harness import Figure, Group
from .results import Results, Row, mean_gain, mean_ratio

_COMPARISON_HEADINGS = (
    "Case", "Threads", "Time", "Fastest peer", "Its time", "Ratio", "Target", "Met", "Of the limit",
    "Against the release",
)  # fmt: skip
_FIGURE_HEADINGS = ("Case", "Threads", "Measured", "Limit", "Met", "Note")
_MET = {True: "yes", False: "NO", None: ""}
_REGION = re.compile(r"(<!-- bench (\S+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 1:
            return f"{_rounded(seconds * scale)} {unit}"
    return f"{_rounded(seconds * 1e9)} ns"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ratio(value: float | None) -> str:
    return f"{value:.2f}" if value else ""


def summary(row: Row) -> str:
    """One line about a row, for the progress display."""
    if row.failure:
        return f"FAILED: {row.failure}"
    if row.figure is not None:
        return f"{_rounded(row.figure.value)} {row.figure.unit}"
    if row.seconds is None:
        return "skipped"
    times = {"ours": row.seconds} | dict(sorted(row.peers.items(), key=lambda item: item[1]))
    times |= {"the release": row.release} if row.release else {}
    return "; ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())


def group_tables(group: Group, rows: Sequence[Row]) -> str:
    rows = [row for row in rows if row.group == group.name]
    comparisons = [_comparison_cells(row) for row in rows if row.seconds is not None]
    for threads in sorted({row.threads for row in rows}):
        mean, gain = mean_ratio(group, rows, threads), mean_gain(group, rows, threads)
        goal = group.mean_target if mean else None
        verdict = _ratio(mean), f"{goal:g}" if goal else "", _MET[mean >= goal if goal else None]
        if mean or gain:
            cells = "geometric mean", str(threads), "", "", "", *verdict, "", _ratio(gain)
            comparisons.append(cells)
    figures = [_figure_cells(row, row.figure) for row in rows if row.figure is not None]
    notes = dict.fromkeys(
        f"- {name} was skipped: {reason}" for row in rows for name, reason in row.skipped.items()
    )
    parts = _table(_COMPARISON_HEADINGS, comparisons), _table(_FIGURE_HEADINGS, figures)
    return "\n\n".join(filter(None, (*parts, "\n".join(notes))))


def _comparison_cells(row: Row) -> tuple[str, ...]:
    return (
        row.case,
        str(row.threads),
        duration(row.seconds),
        row.peer or "",
        duration(row.peers[row.peer]) if row.peer else "",
        _ratio(row.ratio),
        f"{row.target:.3g}" if row.target else "",
        _MET[row.met],
        f"{row.rate / row.limit:.0%} of {_rounded(row.limit)} {row.unit}" if row.limit else "",
        _ratio(row.gain),
    )


def _figure_cells(row: Row, figure: Figure) -> tuple[str, ...]:
    bounds = {"at least": figure.at_least, "at most": figure.at_most}
    limit = ", ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    return row.case, str(row.threads), summary(row), limit, _MET[row.met], figure.note


def _table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Columns that are empty throughout are left out, and so is a table without lines."""
    columns = [column for column in zip(headings, *lines, strict=True) if any(column[1:])]
    padded = []
    for heading, *cells in columns:
        width = max(map(len, (heading, *cells)))
        padded.append([text.ljust(width) for text in (heading, "-" * width, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def all_tables(groups: Sequence[Group], rows: Sequence[Row]) -> str:
    tables = ((group.title, group_tables(group, rows)) for group in groups)
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in tables if table)


def _means(groups: Sequence[Group], rows: Sequence[Row]) -> str:
    """A line for each group that has peers."""
    counts, lines = sorted({row.threads for row in rows}), []
    for group in groups:
        own = [row for row in rows if row.group == group.name and row.ratio]
        if any(means := [_ratio(mean_ratio(group, rows, threads)) for threads in counts]):
            least = min(own, key=lambda row: row.ratio)
            worst = f"{_ratio(least.ratio)}: {least.case}, on {least.threads}, against {least.peer}"
            lines.append((group.title, *means, worst))
    headings = (f"{count} thread{'s' * (count > 1)}" for count in counts)
    return _table(("Kernels", *headings, "Lowest"), lines)


def _figures(group: Group, rows: Sequence[Row]) -> str:
    own = (row for row in rows if row.group == group.name and row.figure)
    return _table(("Case", "Measured", "Note"), [(r.case, summary(r), r.figure.note) for r in own])


def fill_regions(page: Path, groups: Sequence[Group], results: Results) -> None:
    """Rewrites what stands between `<!-- bench NAME -->` and `<!-- /bench -->`.

    NAME is `machine`, `all`, `means`, the name of a group, or that and `:figures`.
    """
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    contents = {group.name: group_tables(group, results.rows) for group in groups}
    contents["all"] = all_tables(groups, results.rows)
    contents["means"] = _means(groups, results.rows)
    contents |= {f"{group.name}:figures": _figures(group, results.rows) for group in groups}
    contents["machine"] = f"Measured on {results.machine}, with {versions}."

    def fill(region: re.Match[str]) -> str:
        start, name, end = region.groups()
        return f"{start}\n{contents[name]}\n\n{end}" if contents.get(name) else region[0]

    text = page.read_text(encoding="utf-8")
    if (filled := _REGION.sub(fill, text)) != text:
        page.write_text(filled, encoding="utf-8")
