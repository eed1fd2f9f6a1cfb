"""Runs ONNX's node tests through the backend: python -m tests.onnx.conformance --help

A test fails if its result is wrong or it crashes. It may be refused, with a tx.Error.
"""

import argparse
import functools
import hashlib
import json
import multiprocessing
import os
import pickle
import re
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import onnx
from tqdm import tqdm

import tensorexpr as tx
from tensorexpr.onnx import backend
from tests.support import ROOT

MIN_PASSED = 1700
NOISY_ANSWERS = {"test_dft_inverse": 1e-6, "test_dft_inverse_opset19": 1e-6}
"""Where the exact answer is 0, these store float32 rounding noise that exceeds their own atol.

A result within the atol given here is not wrong, but is not counted as passed either.
"""
FOLDER = ROOT / "build" / "conformance"


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float

    @property
    def operators(self):
        return {node.op_type for node in self.model.graph.node}


@functools.cache
def cases():
    """By name. They are kept on disk, since onnx takes many seconds to generate them."""
    path = FOLDER / f"cases-{onnx.__version__}-{np.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = [
                (c.name, c.model, c.data_sets, c.rtol, c.atol) for c in collect_testcases(None)
            ]
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(found))
        draft.replace(path)
    return {fields[0]: Case(*fields) for fields in pickle.loads(path.read_bytes())}


def evaluated(prepared, inputs):
    """As prepared.run, with tx.evaluate in the place of a kernel."""
    feeds = prepared.feeds(inputs)
    special = prepared.specialized(feeds)
    arrays = dict(zip(special.model.inputs.values(), special.arguments(feeds), strict=True))
    return special.unflattened(tx.evaluate(list(special.model.outputs.values()), arrays))


def assert_matches(found, expected, rtol, atol):
    if isinstance(expected, list | tuple):
        assert len(found) == len(expected), f"{len(found)} values, not {len(expected)}"
        for pair in zip(found, expected, strict=True):
            assert_matches(*pair, rtol, atol)
        return
    if expected is None:
        assert found is None
        return
    is_proto = isinstance(expected, onnx.TensorProto)
    expected = onnx.numpy_helper.to_array(expected) if is_proto else np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), (
        f"{found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    )
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(found, expected)
        return
    if expected.dtype.name == "bfloat16":
        rtol = max(rtol, 2**-6)  # as in ONNX's own runner: two units in the last place
    np.testing.assert_allclose(found.astype("float64"), expected.astype("float64"), rtol, atol)


def check(case, compiled=True):
    prepared = backend.prepare(case.model)
    for inputs, expected in case.data_sets:
        found = prepared.run(inputs) if compiled else evaluated(prepared, inputs)
        try:
            assert_matches(found, expected, case.rtol, case.atol)
        except AssertionError as error:
            raise WrongResult(str(error)) from None


class WrongResult(Exception):
    pass


def outcome(name, compiled):
    case = cases()[name]
    try:
        check(case._replace(atol=NOISY_ANSWERS.get(name, case.atol)), compiled)
    except WrongResult as error:
        return "wrong", " ".join(str(error).split())[:300]
    except tx.Error as error:
        return "refused", " ".join(str(error).split())
    except Exception:
        return "crashed", traceback.format_exc(limit=-4)
    return "noisy" if name in NOISY_ANSWERS else "passed", ""


def outcomes(names, compiled, jobs):
    """Kernels run in other processes, so that one that dies is reported like any other."""
    if not compiled:
        yield from ((name, outcome(name, compiled)) for name in names)
        return
    pending, context = list(names), multiprocessing.get_context("spawn")
    while pending:
        with ProcessPoolExecutor(jobs, context) as pool:
            futures = [pool.submit(outcome, name, compiled) for name in pending]
            for future in futures:
                if future.exception():
                    break
                yield pending.pop(0), future.result()
        if pending:  # any of those under way may have killed the pool, so try the first alone
            with ProcessPoolExecutor(1, context) as pool:
                future = pool.submit(outcome, pending[0], compiled)
                died = future.exception()
            yield pending.pop(0), ("crashed", repr(died)) if died else future.result()


def journal_path(compiled):
    """Results are kept for as long as neither tensorexpr nor onnx changes."""
    digest = hashlib.sha256(f"{onnx.__version__} {compiled}".encode())
    for folder in ("tensorexpr", "bounds", "codegen"):
        for path in sorted((ROOT / folder).rglob("*.[pch]*")):
            if path.suffix in (".py", ".c", ".h"):
                digest.update(path.read_bytes())
    return FOLDER / f"results-{digest.hexdigest()[:16]}.jsonl"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--op", nargs="+", help="only tests that have one of these operators")
    parser.add_argument("--evaluate", action="store_true", help="use tx.evaluate, not a kernel")
    parser.add_argument("--jobs", type=int, default=1, help="how many to compile at once")
    parser.add_argument("--refusals", action="store_true", help="print why each is refused")
    args = parser.parse_args()

    names = [
        name
        for name, case in cases().items()
        if re.search(args.pattern, name) and (not args.op or case.operators & {*args.op})
    ]
    journal = journal_path(not args.evaluate)
    journal.touch()
    results = dict(map(json.loads, journal.read_text().splitlines()))
    pending = [name for name in names if name not in results]
    with journal.open("a") as file:
        running = outcomes(pending, not args.evaluate, args.jobs)
        for name, result in tqdm(running, total=len(pending), disable=None):
            results[name] = result
            print(json.dumps([name, result]), file=file, flush=True)

    for name in names:
        verdict, detail = results[name]
        if verdict in ("wrong", "crashed") or (verdict == "refused" and args.refusals):
            print(f"{verdict} {name}: {detail}")
    tally = Counter(results[name][0] for name in names)
    print(f"{len(names)} tests:", ", ".join(f"{n} {verdict}" for verdict, n in tally.most_common()))
    is_too_few = len(names) == len(cases()) and tally["passed"] < MIN_PASSED
    return int(bool(tally["wrong"] or tally["crashed"] or is_too_few))


if __name__ == "__main__":
    sys.exit(main())
