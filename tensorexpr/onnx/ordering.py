"""The order in which to convert a graph's nodes.

ONNX wants them sorted, but tools such as ONNX Runtime's float16 converter append theirs at the end.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from ..ir.node import postorder
from .package import onnx


def in_order(nodes: Sequence[onnx.NodeProto], given: Container[str]) -> list[onnx.NodeProto]:
    """As listed, except that a node comes before its readers. A cycle is cut anywhere."""
    producers = {name: at for at in reversed(range(len(nodes))) for name in nodes[at].output}

    def before(at: int) -> list[int]:
        missing = (name for name in _names_read(nodes[at]) if name and name not in given)
        return [producers[name] for name in missing if name in producers]

    return [nodes[at] for at in postorder(range(len(nodes)), operands=before)]


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around them."""
    yield from node.input
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in _names_read(inner)]
        read += [output.name for output in graph.output]
        yield from (name for name in read if name not in own)
