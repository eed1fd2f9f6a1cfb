"""Exports two kernels as C, for main.c to call: python export_kernels.py [folder]"""

import sys

import numpy as np

import tensorexpr as tx
from tensorexpr import te

folder = sys.argv[1] if len(sys.argv) > 1 else "generated"

m, n = te.var("m"), te.var("n")
image = te.placeholder((m, n), name="image")

# A 3x3 box blur. Each thread keeps the row sums of one strip in scratch memory.
rows = te.compute((m, n - 2), lambda y, x: sum(image[y, x + d] for d in range(3)), name="rows")
blurred = te.compute(
    (m - 2, n - 2), lambda y, x: sum(rows[y + d, x] for d in range(3)) / 9, name="blurred"
)
s = te.create_schedule(blurred.op)
strip, _ = s[blurred].split(blurred.op.axis[0], 16)
s[blurred].parallel(strip)
s[rows].compute_at(s[blurred], strip)
for stage in (rows, blurred):
    s[stage].vectorize(s[stage].split(stage.op.axis[1], 8)[1])
tx.build(s, [image, blurred], target="portable", name="blur").export(folder)

# A choice of rows. The kernel checks each index, and reports a bad one in its status.
count = te.var("count")
chosen = te.placeholder((count,), "int32", name="chosen")
picked = te.compute((count, n), lambda i, x: image[chosen[i], x], name="picked")
s = te.create_schedule(picked.op)
tx.build(s, [image, chosen, picked], target="portable", name="pick").export(folder)

blur = tx.load(folder, "blur")
assert np.allclose(blur.apply(np.ones((5, 7), "float32")), np.ones((3, 5)))
print(f"exported blur and pick to {folder}")
