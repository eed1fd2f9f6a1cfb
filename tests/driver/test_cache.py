"""A program that was built before is not lowered again, and no other is taken for it."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import driver, ops, te
from tensorexpr.lowering.key import program_key
from tests.support import ROOT
from tests.support.runtime_kernels import run_python
from tests.support.te_checks import numbers


def program(value=2.0, dtype="float32", name="A", offset=0, same_size=True, edit=None):
    n, m = te.var("n"), te.var("n")
    A = te.placeholder((n, 8), dtype, name=name)
    other = te.placeholder((n if same_size else m,), name="other")
    B = te.compute((n, 4), lambda i, j: A[i, j + offset] * value, name="B")
    C = te.compute((n, 4), lambda i, j: B[i, j] + 1, name="C")
    s = te.create_schedule(C.op)
    if edit:
        edit(s, B, C)
    return s, [A, other, C]


def builds_without_lowering(*arguments, **options):
    with patch.object(driver._Job, "_compile", side_effect=LookupError):
        try:
            return tx.build(*arguments, **options)
        except LookupError:
            return None


def test_a_hit_gives_a_whole_kernel():
    first = tx.build(*program(1.25), name="cached")
    again = builds_without_lowering(*program(1.25), name="cached")
    assert again.get_source() == first.get_source() and repr(again) == repr(first)
    a = numbers((3, 8))
    np.testing.assert_array_equal(again.apply(a, a[:, 0]), a[:, :4] * 1.25 + 1)
    with pytest.raises(tx.Error, match=r"other must have shape \(3,\)"):
        again.apply(a, a[:2, 0])
    assert builds_without_lowering(tx.lower(*program(1.25), name="cached"))


def test_each_change_of_the_program_or_its_schedule_changes_the_key():
    edits = [
        lambda s, B, C: s[B].compute_inline(),
        lambda s, B, C: s[B].compute_at(s[C], C.op.axis[0]),
        lambda s, B, C: s[B].compute_at(s[C], C.op.axis[1]),
        lambda s, B, C: s[C].split(C.op.axis[0], 2),
        lambda s, B, C: s[C].split(C.op.axis[0], 3),
        lambda s, B, C: s[C].split(C.op.axis[0], nparts=2),
        lambda s, B, C: s[C].reorder(*reversed(C.op.axis)),
        lambda s, B, C: s[C].vectorize(C.op.axis[1]),
        lambda s, B, C: s[C].unroll(C.op.axis[1]),
        lambda s, B, C: s[C].stream_stores(),
        lambda s, B, C: s[B].transform_layout(lambda i, j: [j, i]),
        lambda s, B, C: s[C].pragma(C.op.axis[0], "import_c", "int one;"),
        lambda s, B, C: s[C].pragma(C.op.axis[0], "import_c", "int two;"),
    ]
    changes = [{}, {"value": 0.0}, {"value": -0.0}, {"dtype": "float64"}, {"name": "X"}]
    changes += [{"offset": 1}, {"same_size": False}, *({"edit": edit} for edit in edits)]
    keys, again = ([program_key(*program(**each), True) for each in changes] for _ in range(2))
    assert keys == again and None not in keys and len(set(keys)) == len(changes)
    s, args = program()
    assert keys[0] not in (program_key(s, args[::-1], True), program_key(s, args, False))


@pytest.mark.parametrize(
    "option",
    [
        {"name": "other"},
        {"target": "sse"},
        {"strict_fp": True},
        {"scalarize": False},
        {"checked": False},
        {"profile": True},
    ],
    ids=str,
)
def test_each_option_changes_the_key(option):
    options = {"name": "options", "target": "portable"}
    tx.build(*program(), **options)
    assert builds_without_lowering(*program(), **options)
    assert not builds_without_lowering(*program(), **options | option)


def test_a_schedule_that_is_edited_after_lower_does_not_reach_that_nest():
    s, args = program(0.75)
    lowered = tx.lower(s, args, name="kernel")
    s[args[-1]].parallel(args[-1].op.axis[0])
    assert "omp parallel" not in tx.build(lowered).get_source()
    assert "omp parallel" in tx.build(s, args).get_source()


def test_a_file_of_c_and_a_header_are_read_anew(tmp_path):
    file = tmp_path / "value.h"
    for source in (str(file), f'#include "{file}"'):
        for value in (1, 2):
            file.write_text(f"static int value(void) {{ return {value}; }}\n")
            A = te.compute((1,), lambda i: te.call_extern("int32", "value"), name="A")
            s = te.create_schedule(A.op)
            s[A].pragma(A.op.axis[0], "import_c", source)
            assert tx.build(s, [A]).apply().tolist() == [value]


def test_lowering_an_extern_leaves_its_key_as_it_was():
    def copy(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, 4) as k:
            ib.emit(outs[0].vstore(k, ins[0].vload(k)))
        ib.emit(te.call_extern("int32", "getpid"))
        return ib.get()

    A = te.placeholder((4,), name="A")
    B = te.extern((4,), [A], copy, name="B")
    s = te.create_schedule(B.op)
    before = program_key(s, [A, B], True)
    tx.lower(s, [A, B]).trace()
    assert program_key(s, [A, B], True) == before is not None


def test_automatic_schedules_have_keys():
    x, w = te.placeholder((8, 3, 9, 9), name="x"), te.placeholder((16, 3, 3, 3), name="w")
    a, b = (te.placeholder((64, 64), "int8") for _ in range(2))
    for *inputs, y in [
        (x, w, ops.softmax(ops.conv2d(x, w))),
        (a, b, ops.matmul(a, b, out_dtype="int32")),
    ]:
        first, second = (program_key(tx.auto_schedule(y), [*inputs, y], True) for _ in range(2))
        assert first == second is not None


def test_another_process_hits_unless_the_compiler_has_changed(tmp_path):
    shutil.copytree(ROOT / "tensorexpr", tmp_path / "tensorexpr")
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from tests.driver.test_cache import *
assert tx.__file__.startswith(sys.path[0])
print(bool(builds_without_lowering(*program(3.5))))
tx.build(*program(3.5))
"""
    folder = str(tmp_path / "cache")
    runs = [run_python(script, TENSOREXPR_CACHE_DIR=folder, PYTHONHASHSEED=s) for s in "12"]
    with (tmp_path / "tensorexpr/codegen/c/scratch.py").open("a") as file:
        file.write("# changed\n")
    assert [*runs, run_python(script, TENSOREXPR_CACHE_DIR=folder)] == ["False", "True", "False"]
