"""The tuning log. Every later release must load tune_v1.jsonl and tune_v1_respelled.jsonl."""

import json
from pathlib import Path

import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.tuner.log import Log

STORED = Path(__file__).with_name("tune_v1.jsonl").read_text()


@pytest.fixture(autouse=True)
def the_stored_log_s_machine(monkeypatch):
    monkeypatch.setattr("tensorexpr.tuner.tuning.cpu_model", lambda: "Example CPU")


def product(names="ABC", depth=80, scale=1.0):
    A, B = te.placeholder((96, depth), name=names[0]), te.placeholder((depth, 128), name=names[1])
    k = te.reduce_axis((0, depth), names[0])
    return [
        A,
        B,
        te.compute((96, 128), lambda i, j: te.sum(A[i, k] * B[k, j] * scale, k), names[2]),
    ]


def peaks():
    X, k = te.placeholder((96, 128)), te.reduce_axis((0, 96))
    return [X, te.compute((128,), lambda j: te.max(X[k, j], k))]


def beside_softmax():
    """Its two maxima started from different values."""
    X, k = te.placeholder((96, 128)), te.reduce_axis((0, 96))
    P = ops.softmax(X)
    low = te.compute((128,), lambda j: te.min(P[k, j], k))
    return [X, te.compute(X.shape, lambda i, j: P[i, j] - low[j])]


def scaled_squares():
    X = te.placeholder((96, 128))
    return [X, te.compute(X.shape, lambda i, j: te.power(X[i, j], 2) / te.sqrt(i + 1.0) * 0.1)]


def positions():
    X = te.placeholder((96, 128))
    return [X, ops.argmax(X, 0)]


def load(tmp_path, text, args=None, target="avx2"):
    (tmp_path / "log").write_bytes(text if isinstance(text, bytes) else text.encode())
    args = args or product()
    return tx.load_tuned(args[-1], args, tmp_path / "log", target=target).to_python()


def is_tuned(source):
    return "split(i, 3)" in source and "split(j, 32)" in source


@pytest.mark.parametrize(
    "text",
    [
        STORED,
        STORED.replace("\n", "\r\n"),
        "\ufeff" + STORED,
        "\n \n" + STORED.replace("\n", "\n\n"),
        STORED + STORED[:150],
        STORED[:5] + "\n" + STORED + "\0\0\0",
        STORED.rstrip(),
    ],
    ids=["as written", "CRLF", "BOM", "blank lines", "torn end", "torn start", "no last newline"],
)
@pytest.mark.filterwarnings("error")
def test_the_best_record_loads(text, tmp_path):
    assert is_tuned(load(tmp_path, text))


@pytest.mark.parametrize(
    ("program", "lanes"), [(peaks, 8), (beside_softmax, 8), (scaled_squares, 8), (positions, 4)]
)
@pytest.mark.filterwarnings("error")
def test_records_are_found_for_programs_whose_expressions_have_changed(program, lanes, tmp_path):
    text, args = Path(__file__).with_name("tune_v1_respelled.jsonl").read_text(), program()
    three_vectors = f", {3 * lanes})"
    assert three_vectors in load(tmp_path, text, args)
    assert three_vectors not in tx.auto_schedule(args[-1], "avx2").to_python()


def test_a_record_can_follow_a_torn_line(tmp_path):
    load(tmp_path, STORED + STORED[:150])
    log = Log(tmp_path / "log")
    records = log.read()
    log.append(records[0])
    assert log.read() == [*records, records[0]]


def test_names_do_not_make_another_computation(tmp_path):
    assert is_tuned(load(tmp_path, STORED, product("xyz")))


@pytest.mark.parametrize(
    "other",
    [
        {"args": product(depth=81)},
        {"args": product(scale=2.0)},
        {"target": "sse"},
        {"text": STORED.replace("Example CPU", "Another CPU")},
    ],
)
def test_records_for_something_else_are_not_applied(other, tmp_path):
    with pytest.warns(UserWarning, match="has no record of this computation"):
        assert not is_tuned(load(tmp_path, **{"text": STORED} | other))


@pytest.mark.parametrize(
    "change",
    [{"version": 2}, {"choices": {"2.rows": "exit()"}}, {"speedup": float("nan")}, {"threads": 0}],
)
def test_lines_that_are_not_records_are_passed_over(change, tmp_path):
    line = json.dumps(json.loads(STORED.splitlines()[0]) | {"speedup": 9} | change)
    with pytest.warns(UserWarning, match="line 1 on"):
        assert is_tuned(load(tmp_path, f"{line}\n{STORED}"))


def test_a_whole_line_that_is_malformed_is_not_taken_for_a_torn_one(tmp_path):
    with pytest.warns(UserWarning, match="line 1 on"):
        load(tmp_path, STORED.replace('"}', '",}', 1))


def test_choices_that_are_not_on_offer_fall_back_to_the_defaults(tmp_path):
    entry = json.loads(STORED.splitlines()[0])
    entry |= {"speedup": 9, "choices": {"2.rows": 10**9, "2.vectors": -1, "9.unheard": 1}}
    assert "split(i, 6)" in load(tmp_path, json.dumps(entry))


@pytest.mark.parametrize("content", [b"import os\n", STORED.encode("utf-16"), b'{\n"a": 1\n}\n'])
def test_a_file_that_is_no_log_is_refused_and_left_alone(content, tmp_path):
    (tmp_path / "log").write_bytes(content)
    args = product()
    with pytest.raises(tx.Error, match="not a tuning log"):
        tx.tune(args[-1], args, log=tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == content


def test_a_missing_log_cannot_be_loaded(tmp_path):
    args = product()
    with pytest.raises(tx.Error, match="cannot be read"):
        tx.load_tuned(args[-1], args, tmp_path / "absent")
