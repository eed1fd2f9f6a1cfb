"""Draws bounds.png, the README's picture: a (12, 6) consumer, fused and then split by 10."""

from pathlib import Path

import tensorexpr as tx
from tensorexpr import te

A = te.placeholder((12, 6), name="A")
A1 = te.compute((12, 6), lambda i, j: A[i, j] * 2, name="A1")
A2 = te.compute((12, 6), lambda i, j: A1[i, j] + 3, name="A2")
s = te.create_schedule(A2.op)
outer, _ = s[A2].split(s[A2].fuse(*A2.op.axis), 10)
s[A1].compute_at(s[A2], outer)

tx.plot_bounds(s, [A, A2], A1).savefig(Path(__file__).with_suffix(".png"), dpi=150)
