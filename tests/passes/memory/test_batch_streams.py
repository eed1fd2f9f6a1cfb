"""The order of streaming stores."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tests.support.traces import after, loops_named


def test_streaming_stores_follow_the_loads_of_their_run():
    A = te.placeholder((64,), name="A")
    B = te.compute((64,), lambda i: A[i] * 2, name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 32)[1])
    s[B].stream_stores()
    (loop,) = loops_named(after("batch_streams", s, [A, B]), "i.outer")
    assert [type(each).__name__ for each in loop.body.body] == ["Let"] * 4 + ["Store"] * 4
    kernel, a = tx.build(s, [A, B]), np.arange(64, dtype="float32")
    for shift in range(17):
        out = np.zeros(96, "float32")
        kernel(a, out[shift : shift + 64])
        np.testing.assert_array_equal(out, np.pad(a * 2, (shift, 32 - shift)))
