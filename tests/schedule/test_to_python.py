"""to_python: any schedule as calls that replay to the same loops."""

import inspect

import pytest

import tensorexpr as tx
from examples.kernels import EXAMPLES
from tensorexpr import te
from tests.lowering.test_tensorize import gemm_tile, tiled_product
from tests.support.auto_cases import replayed


def pipeline(names=("A", "B", "C"), rows=12):
    A = te.placeholder((rows, 8), name=names[0])
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2, name=names[1])
    C = te.compute(A.shape, lambda i, j: B[i, j] + 3, name=names[2])
    return te.create_schedule(C.op), A, B, C


def assert_replays(s, args, *parameters):
    again = replayed(s, *parameters)
    assert str(tx.lower(again, args)) == str(tx.lower(s, args))
    assert again.to_python() == s.to_python()


def test_the_source_reads_as_a_person_would_write_it():
    s, _, B, C = pipeline()
    io, _, _, ji = s[C].tile(*C.op.axis, 4, 4)
    s[C].vectorize(ji)
    s[B].compute_at(s[C], io)
    assert s.to_python().endswith(
        "def schedule(C):\n"
        "    B = C.op.input_tensors[0]\n"
        "    s = te.create_schedule(C.op)\n\n"
        "    i, j = s[C].op.axis\n"
        "    io, _, _, ji = s[C].tile(i, j, 4, 4)\n"
        "    s[C].vectorize(ji)\n\n"
        "    s[B].compute_at(s[C], io)\n"
        "    return s\n"
    )


@pytest.mark.parametrize("example", EXAMPLES[:5], ids=lambda example: example.name)
def test_hand_schedules_replay(example):
    args = example.define(*example.small_sizes)
    assert_replays(example.schedule(args, tx.target()), args)


@pytest.mark.parametrize("name", ["s", "te", "for", "", "9 é", 'x"\nraise SystemExit #', "None"])
def test_any_name_stays_text(name):
    s, A, B, C = pipeline([name] * 3)
    s[s.cache_read(A, name, [B])].compute_at(s[B], B.op.axis[0])
    s[B].compute_at(s[C], C.op.axis[0])
    assert_replays(s, [A, C])


def test_symbolic_factors_groups_and_layouts_replay():
    n, parts = te.size_var("n"), te.size_var("parts")
    s, A, B, C = pipeline(rows=n)
    _, _, lanes = s[B].transform_layout(lambda i, j: [j // 4, i, te.AXIS_SEPARATOR, j % 4])
    s[B].vectorize(lanes)
    outer, inner = s[C].split(C.op.axis[0], nparts=parts + 1)
    s[C].split(inner, te.max(n // 2, 1))
    s.create_group(B, A).compute_at(s[C], outer)
    assert "def schedule(C, parts):" in s.to_python()
    assert_replays(s, [parts, A, C], parts)


def test_an_intrinsic_becomes_a_parameter_and_c_source_stays_text():
    intrinsic = gemm_tile()
    s, args = tiled_product(intrinsic, steps=True)
    assert "def schedule(C, gemm):" in s.to_python()
    assert_replays(s, args, intrinsic)


def test_a_data_tiled_schedule_replays_with_later_calls():
    A, B = te.placeholder((24, 40), name="A"), te.placeholder((40, 32), name="B")
    plan = tx.data_tile(tx.ops.matmul(A, B), "sse", tile=(4, 4, 1))
    s = plan.schedule
    s[s.cache_read(A, "local", [plan.stages["lhs"]])].compute_inline()
    assert_replays(s, plan.args)


def test_a_refused_call_and_calls_on_a_copy_are_not_recorded():
    s, _, B, C = pipeline()
    before = s.to_python()
    with pytest.raises(tx.Error):
        s[C].split(B.op.axis[0], 2)
    s.copy()[B].compute_inline()
    assert s.to_python() == before


def test_a_normalized_schedule_replays():
    s, A, B, C = pipeline()
    s[B].compute_inline()
    s = s.normalize()
    s.cache_read(A, "local", [C])
    assert_replays(s, [A, C])


def test_every_primitive_of_a_stage_is_recorded():
    methods = dict(inspect.getmembers(te.Stage, inspect.isfunction))
    unrecorded = {n for n, m in methods.items() if n[0] != "_" and not hasattr(m, "__wrapped__")}
    # transform_layout is recorded further in, once its function is traced.
    assert unrecorded == {"loop", "position", "restart", "same_as", "transform_layout"}
