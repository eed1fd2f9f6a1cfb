"""What a profile says of the loops that were asked to vectorize."""

from functools import reduce

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te

A = te.placeholder((64, 64), name="A")
AT = te.placeholder((64,), "int32", name="at")


def said(s, outputs, **options):
    kernel = tx.build(s, [A, AT, *outputs], profile=True, **options)
    kernel.apply(np.ones((64, 64), "float32"), np.ones(64, "int32"))
    return kernel.profile


def summed(name, term, length=lambda i: 8):
    def row(i):
        k = te.reduce_axis((0, length(i)), name="k")
        return te.sum(term(i, k), axis=k)

    return te.compute((8,), row, name=name)


@pytest.fixture(scope="module")
def profile():
    bodies = {
        "dense": lambda i, j: te.exp(A[i, j]) + A[i, 2 * j],
        "columns": lambda i, j: A[j, i],
        "transposed": lambda i, j: A[j, i],
        "indexed": lambda i, j: A[i, AT[j]],
        "squares": lambda i, j: A[i, (i + j) * j % 64],
        "sine": lambda i, j: te.sin(A[i, j]),
        "external": lambda i, j: te.call_extern("float32", "cbrtf", A[i, j]),
        "divided": lambda i, j: AT[j] // AT[i],
        "stored": lambda i, j: A[j, i],
        "nested": lambda i, j: A[i, j],
        "split": lambda i, j: A[i, j],
    }
    stages = {name: te.compute((8, 8), body, name=name) for name, body in bodies.items()}
    stages["single"] = te.compute((8, 1), lambda i, j: A[i, j], name="single")
    stages["ragged"] = summed("ragged", lambda i, k: A[i, k], lambda i: AT[i])
    stages["strict"] = summed("strict", lambda i, k: A[i, k])
    stages["edges"] = te.compute((64,), lambda i: A[0, te.max(i - 20, 0)], name="edges")
    s = te.create_schedule([each.op for each in stages.values()])
    for name, tensor in stages.items():
        loops = s[tensor].leaf_iter_vars
        if name == "edges":
            s[tensor].split(loops[0], 8)
        s[tensor].vectorize(s[tensor].leaf_iter_vars[0 if name in ("stored", "ragged") else -1])
    s[stages["stored"]].reorder(*stages["stored"].op.axis[::-1])
    s[stages["transposed"]].unroll(stages["transposed"].op.axis[0])
    s[stages["nested"]].vectorize(stages["nested"].op.axis[0])
    s[stages["split"]].split(stages["split"].op.axis[1], 4)
    return said(s, list(stages.values()), strict_fp=True)


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("dense", ""),
        ("transposed", ""),
        ("columns", "axis j loads A lane by lane, as the elements are not neighbours"),
        ("indexed", "axis j loads A lane by lane, as the index depends on data"),
        ("squares", "axis j loads A lane by lane, as the index is not linear"),
        ("sine", "axis j calls sin once for each lane"),
        ("external", "axis j calls cbrtf once for each lane"),
        ("divided", "axis j divides lane by lane"),
        ("stored", "axis i stores stored lane by lane"),
        ("nested", "axis i is not a vector, as a loop inside it is vectorized too"),
        ("split", "axis j is no longer a loop"),
        ("single", "axis j has at most one iteration"),
        ("ragged", "axis i runs serially, as the range of the loop k"),
        ("strict", "axis k runs serially, as strict_fp"),
        ("edges", "axis i.inner, at edges or in tails, runs serially, as each lane would"),
    ],
)
def test_each_loop_is_named_with_its_reason(profile, stage, expected):
    own = [str(loop) for loop in profile.unvectorized if loop.stage == stage]
    assert len(own) == bool(expected)
    assert all(line.startswith(f"stage {stage}: {expected}") for line in own)


def test_a_guarded_store_to_scattered_places_runs_serially():
    k = te.reduce_axis((0, 8), name="k")
    B = te.compute((8, 8), lambda i, j: te.sum(A[i, k], axis=k, where=AT[i] > k), name="B")
    s = te.create_schedule(B.op)
    s[B].reorder(*B.op.axis[::-1])
    s[B].vectorize(s[B].split(s[B].fuse(*B.op.axis[::-1]), 12)[1])
    assert "each lane would test a condition and find its own place in B" in str(said(s, [B]))
    tx.verify(s, [A, AT, B])


def test_the_table_ends_with_them(profile):
    last = str(profile.unvectorized[-1])
    assert str(profile).endswith(last) and profile._repr_html_().endswith(f"{last}</div>")


def test_groups_that_share_a_function_each_get_their_own_names():
    def turned(x, name):
        return te.compute((64, 64), lambda i, j: sum(x[j, i] * k for k in range(2, 110)), name)

    x = reduce(turned, ["T0", "T1", "T2", "T3"], A)
    s = te.create_schedule(x.op)
    for stage in s.stages[1:]:
        stage.vectorize(stage.split(stage.op.axis[1], 8)[1])
    assert len(tx.lower(s, [A, x]).trace()["dce"].callees) == 1
    found = [(loop.stage, loop.reason.split()[1]) for loop in said(s, [x]).unvectorized]
    assert found == [("T0", "A"), ("T1", "T0"), ("T2", "T1"), ("T3", "T2")]
