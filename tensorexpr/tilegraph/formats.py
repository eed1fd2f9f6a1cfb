"""A tile graph as plain data, as DOT, and as a table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ..tables import format_table, printable
from ..tensor.tensor import Tensor

if TYPE_CHECKING:
    from .graph import TileGraph

_MAX_ROWS = 24


def format_ranges(tile: Sequence[range]) -> str:
    """As a NumPy subscript."""
    slices = (f"{r.start}:{r.stop}" + f":{r.step}" * (r.step != 1) for r in tile)
    return f"[{', '.join(slices)}]"


def plain_data(graph: TileGraph) -> dict[str, Any]:
    position = {stage: at for at, stage in enumerate(graph.stages)}
    return {
        "stages": [
            {
                "name": stage.op.name,
                "tiles": [[[r.start, r.stop, r.step] for r in t] for t in graph.tiles(stage)],
                "elements": graph.elements(stage),
                "groups": graph.groups(stage),
            }
            for stage in graph.stages
        ],
        "links": [
            {
                "producer": position[producer],
                "consumer": position[consumer],
                "edges": list(map(list, graph.edges(producer, consumer))),
                "crossings": list(map(list, graph.crossings(producer, consumer))),
                "backward": list(map(list, graph.backward(producer, consumer))),
            }
            for producer, consumer in graph.links
        ],
        "patterns": list(map(list, graph.patterns)),
        "steady_state": list(graph.steady_state),
        "live_bytes": list(graph.live_bytes),
    }


def dot(graph: TileGraph) -> str:
    nodes: dict[int, list[str]] = defaultdict(list)
    prefix = {stage: f"s{at}t" for at, stage in enumerate(graph.stages)}
    for stage in graph.stages:
        tiles = zip(graph.tiles(stage), graph.elements(stage), graph.groups(stage), strict=True)
        for at, (tile, size, group) in enumerate(tiles):
            label = f"{_dot_text(stage.op.name)} {at}\\n{format_ranges(tile) if size else 'empty'}"
            style = "" if size else ", style=dotted"
            nodes[group].append(f'    {prefix[stage]}{at} [label="{label}"{style}];')
    lines = ["digraph tiles {", "  node [shape=box];"]
    for group, members in sorted(nodes.items()):
        lines += [f"  subgraph cluster_{group} {{", f'    label="group {group}";', *members, "  }"]
    for producer, consumer in graph.links:
        styles = dict.fromkeys(graph.crossings(producer, consumer), " [color=darkorange]")
        styles |= dict.fromkeys(graph.backward(producer, consumer), " [color=red, style=bold]")
        for a, b in graph.edges(producer, consumer):
            lines.append(
                f"  {prefix[producer]}{a} -> {prefix[consumer]}{b}{styles.get((a, b), '')};"
            )
    return "\n".join([*lines, "}", ""])


def _dot_text(text: str) -> str:
    """Inside quotes, Graphviz reads backslashes and HTML entities."""
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def table(graph: TileGraph) -> str:
    """A row for each run of groups that are alike."""
    columns = [_tile_sizes(graph, stage) for stage in graph.stages]
    counts = [[0] * graph.group_count for _ in range(3)]
    for link in graph.links:
        groups = graph.groups(link[1])
        for count, kind in zip(counts, (graph.edges, graph.crossings, graph.backward), strict=True):
            for _, tile in kind(*link):
                count[groups[tile]] += 1
    columns += [[f"{number:,}" for number in column] for column in (*counts, graph.live_bytes)]
    phases = dict.fromkeys(graph.prologue, "prologue") if graph.steady_state else {}
    phases |= dict.fromkeys(graph.tail, "tail") | dict.fromkeys(graph.steady_state, "steady")

    def cells(group: int) -> list[str]:
        return [phases.get(group, "-"), *(column[group] for column in columns)]

    rows = []
    for row, run in groupby(range(graph.group_count), cells):
        first, *rest = run
        rows.append([f"{first}-{rest[-1]}" if rest else str(first), *row])
    names = (f"{printable(stage.op.name)} tiles" for stage in graph.stages)
    header = ["groups", "phase", *names, "edges", "crossing", "backward", "live bytes"]
    notes = [f"... and {len(rows) - _MAX_ROWS:,} more rows"] * (len(rows) > _MAX_ROWS)
    notes += [f"Some edges may carry no value: {graph.reason}."] * bool(graph.reason)
    return "\n".join([format_table(header, rows[:_MAX_ROWS]), *notes])


def _tile_sizes(graph: TileGraph, stage: Tensor) -> list[str]:
    """For each group, the elements of its tiles: "5 + 3x4" is a tile of 5 and three of 4."""
    sizes: list[list[int]] = [[] for _ in range(graph.group_count)]
    for group, size in zip(graph.groups(stage), graph.elements(stage), strict=True):
        sizes[group].append(size)
    runs = ([(len(list(run)), size) for size, run in groupby(group)] for group in sizes)
    return [" + ".join(f"{n}x" * (n > 1) + f"{size:,}" for n, size in run) or "0" for run in runs]
