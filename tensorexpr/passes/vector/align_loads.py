"""Takes a stencil's neighbouring taps from shared loads and shuffles.

When a vector is as wide as a cache line, every unaligned load straddles two lines and costs
double, while a shuffle of two vectors is one instruction. Narrower vectors gain nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...ir import dtypes
from ...ir.arith.polynomial import simplify_node, split_constant, terms
from ...ir.expr import Expr
from ...ir.memory import ALIGNMENT, Buffer, line_length
from ...ir.stmt import Stmt, allocated_buffers
from ...ir.vector import VectorLoad
from ..analysis.accesses import is_pure
from ..bindings import bind
from .shared_loads import Shared, share_loads
from .shuffles import rearrange

_MIN_ELEMENT_BYTES = 4  # shuffles of smaller elements across a whole register are slow


def align_loads(body: Stmt, vector_bytes: int) -> Stmt:
    """Only for the kernel's own buffers: it is they that are aligned."""
    if vector_bytes < ALIGNMENT:
        return body
    local = set(allocated_buffers(body))
    return share_loads(body, VectorLoad, lambda loads: _taps(loads, local))


def _taps(loads: Sequence[Expr], local: set[Buffer]) -> Shared:
    rows: dict[tuple[Buffer, Expr], dict[int, Expr]] = defaultdict(dict)
    for node in loads:
        if isinstance(node, VectorLoad) and node.buffer in local:
            if _is_whole_line(node) and is_pure(node.offset):
                base, position = split_constant(node.offset)
                rows[node.buffer, base][position] = node
    shared = Shared({}, [])
    for (buffer, base), taps in rows.items():
        lanes = line_length(buffer.dtype)
        aligned = _is_multiple(base, lanes) and _is_multiple(buffer.size, lanes)
        for cluster in _neighbours(sorted(taps), lanes):
            lines: dict[int, Expr] = {}
            for start in _covering_loads(cluster, lanes, aligned):
                line = VectorLoad(buffer, simplify_node(base + start), lanes, None)
                lines[start] = bind(f"{buffer.name}.taps", line, shared.lets)
            if lines:
                shared.values.update((taps[tap], _window(lines, tap, lanes)) for tap in cluster)
    return shared


def _is_whole_line(load: VectorLoad) -> bool:
    size = dtypes.itemsize(load.dtype)
    return load.mask is None and size >= _MIN_ELEMENT_BYTES and size * load.lanes == ALIGNMENT


def _is_multiple(expr: Expr, factor: int) -> bool:
    return all(coefficient % factor == 0 for coefficient in terms(expr).values())


def _neighbours(positions: list[int], lanes: int) -> Iterator[list[int]]:
    """The runs of `positions` in which each vector overlaps the next."""
    cluster: list[int] = []
    for position in positions:
        if cluster and position - cluster[-1] >= lanes:
            yield cluster
            cluster = []
        cluster.append(position)
    yield cluster


def _covering_loads(taps: list[int], lanes: int, aligned: bool) -> list[int]:
    """Where to load vectors that hold all of `taps`, or nowhere if that would not pay.

    Aligned vectors lie inside a buffer made of whole ones. Otherwise we stay between the taps.
    """
    if aligned:
        starts = list(range(taps[0] // lanes * lanes, taps[-1] + lanes, lanes))
        return starts if len(taps) > 1 and len(starts) <= len(taps) else []
    starts = [*range(taps[0], taps[-1], lanes), taps[-1]]
    return starts if len(starts) < len(taps) else []


def _window(loads: dict[int, Expr], tap: int, lanes: int) -> Expr:
    """The vector at `tap`, from the last load that starts at or before it and the next one."""
    left = max(start for start in loads if start <= tap)
    right = min(start for start in loads if start >= tap)
    starts = (left if element < left + lanes else right for element in range(tap, tap + lanes))
    return rearrange([(loads[start], tap + k - start) for k, start in enumerate(starts)])
