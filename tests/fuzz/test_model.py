"""The random tester's model allows what a right kernel may give, and little else."""

import ast
import random
from pathlib import Path

import numpy as np
import pytest

import tensorexpr as tx
from tests.fuzz import model
from tests.fuzz.generate.numerics import NumericProgram, conversions, integers, peaks, reals
from tests.fuzz.generate.script import Script
from tests.fuzz.judge.accuracy import NumericTrial
from tests.fuzz.judge.oracles import judge

F, INF, NAN = np.float32, np.inf, np.nan
THIRD = F(1 / 3)


def allowed(body, *earlier, is_serial=False, **arrays):
    """Tells whether `body` may give a value at i = 0. `earlier` define more tensors."""
    lines = [f"{n} = te.placeholder({a.shape}, '{a.dtype}', '{n}')" for n, a in arrays.items()]
    lines += [*earlier, f"outputs = te.compute((1,), lambda i: {body})"]
    tensor = model.run("\n".join(lines), {}, lambda name, *_: arrays[name], is_serial)["outputs"]
    return lambda value: bool(tensor.elements.holds(np.array([value], tensor.dtype))[0])


def over(reducer, name, count):
    return f"(lambda k: te.{reducer}({name}[k], axis=[k]))(te.reduce_axis((0, {count})))"


def test_it_imports_nothing_but_numpy_and_the_standard_library():
    for path in Path(model.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "tensorexpr" not in ast.unparse(node) and getattr(node, "level", 0) < 2


@pytest.mark.parametrize(
    ("body", "x", "right", "wrong"),
    [
        ("X[0] + 1", F([0.1]), [F(0.1) + F(1)], [np.nextafter(F(0.1) + F(1), 2)]),
        ("X[0] * 3 - 1", F([THIRD]), [0, float(THIRD) * 3 - 1], [-1e-8, 1e-7]),
        ("X[0] * 0.1", np.float64([1]), [0.1], [float(F(0.1))]),
        ("X[0] * X[0]", F([1e30]), [INF], [np.finfo(F).max, NAN]),
        ("X[0] - X[1]", F([INF, INF]), [NAN], [0, INF]),
        ("te.exp(X[0])", F([0]), [1, 1 + 4 * 2**-23], [1 + 6 * 2**-23]),
        ("te.log(X[0])", F([-1]), [NAN], [0, -INF]),
        ("te.exp(X[0]) < 1", F([0]), [True, False], []),
        ("te.exp(X[0]) < 1", F([0.001]), [False], [True]),
        ("X[0] > -1", np.uint64([2**64 - 1]), [True], [False]),
        ("X[0].astype('int32')", F([3e9]), [-(2**31)], [2**31 - 1]),
        (over("max", "X", 2), F([-INF, -INF]), [-INF], [np.finfo(F).min]),
        (over("sum", "X", 5000), np.ones(5000, "float16"), [5000], [2048, 4996]),
        (over("sum", "X", 3), F([3e38, 3e38, -3e38]), [INF, 3e38], [0, NAN]),
    ],
)
def test_what_it_allows(body, x, right, wrong):
    holds = allowed(body, X=x)
    assert all(map(holds, right)) and not any(map(holds, wrong))


def test_a_long_sum_may_be_serial_only_if_that_is_asked_for():
    x, body = np.full(300_000, 0.1, F), over("sum", "X", 300_000)
    serial, pairwise = np.cumsum(x)[-1], x.sum()
    assert allowed(body, X=x)(pairwise) and not allowed(body, X=x)(serial)
    assert allowed(body, X=x, is_serial=True)(serial)


def test_an_element_less_itself_is_zero_however_it_was_rounded():
    stages = (
        "P = te.compute((2,), lambda i: te.tanh(X[i]))",
        f"M = te.compute((), lambda: {over('max', 'P', 2)})",
    )
    holds = allowed("P[0] - M[()]", *stages, X=F([0.7, 0.2]))
    assert holds(0) and not holds(1e-9)
    assert not allowed("P[0] == M[()]", *stages, X=F([0.7, 0.2]))(False)


@pytest.mark.parametrize("write", [reals, integers, conversions, peaks])
def test_it_agrees_with_evaluate_and_refutes_a_small_change(write):
    refuted = []
    for seed in range(25):
        write(NumericProgram(script := Script(random.Random(seed))))
        script.run("options = {}")
        trial = NumericTrial(str(script), script.names, script.names["sizes"][0], seed)
        results = tx.evaluate(list(trial.allowed), trial.inputs)
        for array, tensor in zip(results, trial.allowed.values(), strict=True):
            assert tensor.elements.holds(array).all(), script
            with np.errstate(all="ignore"):
                changed = (
                    np.nan_to_num(array) * 0.9 + 0.01 if "float" in array.dtype.name else ~array
                )
            refuted += [1 - tensor.elements.holds(changed).mean()] if array.size else []
    assert np.mean(refuted) > 0.85


CASE = """import tensorexpr as tx
from tensorexpr import te
import numpy as np
X = te.placeholder((8,), "float32", name="X")
T = te.compute((8,), lambda i: X[i] * 0.1, name="T")
outputs = [T]
s, args, sizes, options, data = te.create_schedule(T.op), [X, T], [{}], {}, {"X": "fractions"}
"""


def test_the_judge_holds_evaluate_and_the_dtypes_to_it(monkeypatch):
    assert judge(CASE).verdict == "accepted"
    retyped = 'T = te.compute((8,), lambda i: X[i].astype("float64")); args[1] = T\n'
    outcome = judge(f"{CASE}{retyped}s = te.create_schedule(T.op)")
    assert outcome.kind == "wrong dtype in the definition"
    evaluate = tx.evaluate
    monkeypatch.setattr(tx, "evaluate", lambda *args: [np.nextafter(evaluate(*args)[0], F(INF))])
    assert judge(CASE).kind == "wrong value in evaluate"


def test_the_maximum_of_single_integers_of_mixed_sign_goes_by_value():
    arrays = {"A": np.array(-1, "int64"), "B": np.array(2**63 + 5, "uint64")}
    holds = allowed("C[()]", "C = te.compute((), lambda: te.max(A[()], B[()]))", **arrays)
    assert holds(2**63 + 5) and not holds(2**64 - 1)
