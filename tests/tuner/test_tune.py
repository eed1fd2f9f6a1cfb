"""tune: real trials in real processes, and what becomes of those that go wrong."""

import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.tuner import dispatch, workspace
from tensorexpr.tuner.fingerprint import cpu_model
from tensorexpr.tuner.trial import Outcome

SCRIPT = """
import sys
import tensorexpr as tx
from tensorexpr import te

print("the script runs", flush=True)
X = te.placeholder((2, 48), name="X")
Y = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="Y")
tx.tune(Y, [X, Y], seconds=60, log=sys.argv[1], workers=1)
"""
HANGING_COMPILER = """#!/bin/sh
test "$OPENBLAS_NUM_THREADS" = 1 || exec gcc "$@"  # it hangs only in a trial
sleep 100 &
touch "$TEST_FOLDER/started"
wait
"""


@pytest.fixture(autouse=True)
def one_thread_and_own_locks(monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # for new processes; this one's OpenMP has started
    monkeypatch.setattr("tensorexpr.tuner.problem.thread_count", lambda: 1)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))  # every descendant inherits it
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def doubling(shape=(64, 128)):
    X = te.placeholder(shape, name="X")
    return [X, te.compute(X.shape, lambda i, j: X[i, j] * 2, name="Y")]


def entries(log):
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [json.loads(line) for line in lines if line.endswith('"}')]


def processes_in(folder):
    """The trials that a test has started, and whatever they have started."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            marks = {f"TEST_FOLDER={folder}".encode(), b"OPENBLAS_NUM_THREADS=1"}
            if marks <= set(path.read_bytes().split(b"\0")):
                found.append(int(path.parent.name))
    return found


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(dispatch, "_SECONDS_TO_START", 0)
    monkeypatch.setattr(dispatch, "_SECONDS_TO_ARRIVE", 0.5)


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, before)


class Scripted(Executor):
    """Answers each job at once, with what `answer` makes of its choices."""

    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def submit(self, function, run, pickled, threads, patience):
        job, future = pickle.loads(pickled), Future()
        self.asked.append(job.choices)
        try:
            start = Outcome(cpu_model(), "ok", 1e-3, 1, kernel="the rival")
            future.set_result(self.answer(job.choices, start) if job.rival else start)
        except OSError as error:
            future.set_exception(error)
        return future


def tuned(args, answer, log=None):
    """The search ends when it has nothing left to try."""
    executor = Scripted(answer)
    return tx.tune(args[-1], args, 60, log, executor, progress=False), executor.asked


def test_the_best_candidate_is_returned_and_loads_from_the_log(tmp_path):
    args, log = doubling((2, 48)), tmp_path / "new" / "log"
    s, asked = tuned(args, lambda c, ok: replace(ok, speedup=3 / c["1.vectors"]), log)
    assert len(asked) == len(entries(log)) == len({json.dumps(each) for each in asked})
    assert f"split(j, {tx.target().vector_bytes // 4})" in s.to_python()
    assert tx.load_tuned(args[-1], args, log).to_python() == s.to_python()
    assert tx.tune(args[-1], args, 0, log).to_python() == s.to_python()


@pytest.mark.parametrize(
    "change",
    [{"speedup": 0.7}, {"speedup": 1.01}, {"speedup": 9, "status": "wrong"}, {"status": "crash"}],
)
def test_without_a_sure_gain_the_automatic_schedule_is_returned(change):
    args = doubling((1, 48))
    s, asked = tuned(args, lambda _, ok: replace(ok, **change))
    assert len(asked) > 1 and s.to_python() == tx.auto_schedule(args[-1]).to_python()


def test_results_from_another_cpu_are_logged_but_not_applied(tmp_path):
    args = doubling((1, 48))
    with pytest.warns(UserWarning, match="CPU is another"):
        s, _ = tuned(args, lambda _, ok: replace(ok, cpu="another", speedup=2), tmp_path / "log")
    assert s.to_python() == tx.auto_schedule(args[-1]).to_python()
    assert entries(tmp_path / "log")[-1]["cpu"] == "another"


def test_an_executor_that_breaks_ends_the_search_and_blames_no_candidate(tmp_path):
    def lose(choices, ok):
        raise OSError("gone")

    with pytest.warns(UserWarning, match="lost a trial"):
        tuned(doubling(), lose, tmp_path / "log")
    assert len(entries(tmp_path / "log")) == 1


def test_an_executor_that_is_shut_down_is_reported():
    args, executor = doubling(), ThreadPoolExecutor()
    executor.shutdown()
    with pytest.warns(UserWarning), pytest.raises(tx.Error, match="lost every trial"):
        tx.tune(args[-1], args, executor=executor, progress=False)


class Silent(Scripted):
    """Its workers die after so many answers, and its tasks wait for others."""

    def __init__(self, answers):
        super().__init__(lambda _, ok: ok)
        self.answers, self.waiting = answers, []

    def submit(self, *task):
        if len(self.asked) < self.answers:
            return super().submit(*task)
        self.waiting.append(Future())
        return self.waiting[-1]


@pytest.mark.parametrize("answers", [0, 2])
def test_an_executor_that_falls_silent_is_given_up(answers, impatient, tmp_path):
    args, executor = doubling(), Silent(answers)
    with pytest.raises(tx.Error, match="no worker left: no task has come back"):
        tx.tune(args[-1], args, 600, tmp_path / "log", executor, timeout=0.01, progress=False)
    assert len(entries(tmp_path / "log")) == answers
    assert all(future.cancelled() for future in executor.waiting)


def test_a_dask_cluster_without_workers_is_given_up(impatient):
    distributed, args = pytest.importorskip("distributed"), doubling()
    cluster = distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        with pytest.raises(tx.Error, match="no worker left"):
            tx.tune(args[-1], args, executor=client.get_executor(), timeout=0.01, progress=False)


def test_a_pool_that_breaks_is_given_up():
    args = doubling()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os._exit, (1,)) as pool:
        with pytest.raises(tx.Error, match="no worker left: BrokenProcessPool"):
            tx.tune(args[-1], args, executor=pool, progress=False)


def test_workers_that_are_busy_with_a_long_trial_are_waited_for(impatient):
    class Slow(ThreadPoolExecutor):
        def submit(self, function, run, pickled, threads, patience):
            return super().submit(self.work, patience)

        def work(self, patience):
            time.sleep(min(patience, 1))
            return Outcome(cpu_model(), "ok", 1, 1, kernel="rival") if patience >= 1 else None

    args = doubling()
    with Slow(1) as executor:
        s = tx.tune(args[-1], args, 0.01, executor=executor, timeout=0.01, progress=False)
    assert s.to_python() == tx.auto_schedule(args[-1]).to_python()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_during_a_finalizer_stops_the_search(ctrl_c):
    def answer(choices, ok):
        weakref.finalize(set(), lambda: (ctrl_c(), time.sleep(1)))
        return ok

    args, executor = doubling(), Scripted(answer)
    with pytest.raises(KeyboardInterrupt):
        tx.tune(args[-1], args, executor=executor, workers=1, progress=False)
    assert len(executor.asked) == 2


@pytest.mark.parametrize("where", ["here", "in a worker"])
def test_ctrl_c_ends_the_trial_and_its_compiler(where, ctrl_c, monkeypatch, tmp_path):
    def interrupt():
        while not (started.exists() or finished.is_set()):
            time.sleep(0.02)
        running.extend(processes_in(tmp_path))
        if not finished.is_set():
            ctrl_c()

    started, compiler = tmp_path / "started", tmp_path / "cc"
    compiler.write_text(HANGING_COMPILER)
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    args, running, finished = doubling(), [], threading.Event()
    threading.Thread(target=interrupt).start()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.raises(KeyboardInterrupt):
            try:
                tx.tune(args[-1], args, executor=None if where == "here" else pool, progress=False)
            finally:
                finished.set()
        assert len(running) >= 3 and not processes_in(tmp_path)


@pytest.mark.parametrize(
    "option",
    [
        {"seconds": -1},
        {"seconds": "1"},
        {"timeout": 0},
        {"workers": 1.5},
        {"executor": 2},
        {"log": 3},
    ],
)
def test_unusable_options_are_refused(option):
    args = doubling()
    with pytest.raises(tx.Error, match=next(iter(option))):
        tx.tune(args[-1], args, **option)


def test_symbolic_sizes_must_be_given():
    args = doubling((te.var("n"), 8))
    with pytest.raises(tx.Error, match=r"no value for n\. Give each in sizes=\.$"):
        tx.tune(args[-1], args, progress=False)


def test_a_call_of_python_or_a_missing_argument_is_refused_before_any_trial():
    X, Y = doubling()
    E = te.extern(X.shape, [X], lambda i, o: te.call_packed("negate", *i, *o), dtype="float32")
    executor = Scripted(None)
    with pytest.raises(tx.Error, match="calls the Python function negate"):
        tx.tune(E, [X, E], executor=executor)
    with pytest.raises(tx.Error, match="X is not in args"):
        tx.tune(Y, [Y], executor=executor)
    assert not executor.asked


@pytest.mark.parametrize(
    ("function", "argument", "status"),
    [("raise", signal.SIGSEGV, "crash"), ("sleep", 99, "timeout")],
)
def test_a_trial_that_crashes_or_hangs_costs_only_its_process(
    function, argument, status, monkeypatch, tmp_path
):
    # The trial's process gets a reference of its own, since `evaluate` would make the call too.
    monkeypatch.setattr("uuid.uuid4", lambda: type("Id", (), {"hex": "run"}))
    workspace.once("run", lambda: ({}, {0: np.zeros((), "int32")}, 0))
    Y = te.compute((), lambda: te.call_extern("int32", function, int(argument)))
    with pytest.raises(tx.Error, match=f"failed \\({status}\\)"):
        tx.tune(Y, [Y], timeout=1 if status == "timeout" else 30, progress=False)
    assert not processes_in(tmp_path)


def test_a_wrong_kernel_is_found_by_the_reference(monkeypatch):
    monkeypatch.setattr("uuid.uuid4", lambda: type("Id", (), {"hex": "run"}))
    ones = np.ones((2, 2), "float32")
    workspace.once("run", lambda: ({0: ones}, {1: 3 * ones}, 1e-6))
    args = doubling((2, 2))
    with pytest.raises(tx.Error, match=r"wrong.*Y\[0, 0\] is 2.0"):
        tx.tune(args[-1], args, progress=False)


def test_a_measurement_waits_for_the_machine():
    def measure():
        with workspace.cores(alone=True):
            events.append("measured")

    events = []
    with ThreadPoolExecutor() as pool, workspace.cores(alone=False):
        pool.submit(measure)
        time.sleep(0.1)
        events.append("built")
    assert events == ["built", "measured"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_without_a_guard_is_stopped_and_resumed(ending, tmp_path):
    script, log = tmp_path / "script.py", tmp_path / "log"
    script.write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, script, log],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(entries(log)) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(ending)
        output, errors = process.communicate()
    assert output == b"the script runs\n" and b"measured, best" in errors
    before = entries(log)
    assert {entry["status"] for entry in before} == {"ok"}

    args, executor = doubling((2, 48)), Scripted(lambda _, ok: ok)
    tx.tune(args[-1], args, 60, log, executor, progress=False)
    assert entries(log)[: len(before)] == before and len(entries(log)) > len(before)
    assert not any(entry["choices"] in executor.asked[1:] for entry in before)


def test_a_dask_cluster_goes_on_after_losing_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    args, log = doubling((1, 32)), tmp_path / "log"
    cluster = distributed.LocalCluster(
        n_workers=0, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client, ThreadPoolExecutor() as background:
        executor = client.get_executor()
        run = background.submit(tx.tune, args[-1], args, 0.5, log, executor, progress=False)
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        options = ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard"]
        with subprocess.Popen([*command, *options]) as doomed:
            while not (any(client.processing().values()) or run.done() or doomed.poll()):
                time.sleep(0.02)
            doomed.kill()
        cluster.scale(1)
        assert doomed.returncode == -signal.SIGKILL
        tx.verify(run.result(), args)
    assert {entry["status"] for entry in entries(log)} == {"ok"}


def test_a_stencil_over_dask_chunks_equals_one_over_the_whole():
    da = pytest.importorskip("dask.array")
    from examples import dask_stencil

    pixels = np.random.default_rng(0).random((23, 50), "float32")
    assert dask_stencil.halo(*dask_stencil.define()) == (1, 3)
    result = dask_stencil.apply(da.from_array(pixels, chunks=(10, 21))).compute()
    np.testing.assert_allclose(result, dask_stencil.reference(pixels), atol=1e-5)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_trial_has_every_core_though_openmp_has_bound_its_parent():
    script = """if True:
        import os, tensorexpr as tx
        from tensorexpr.tuner import supervisor
        B = tx.te.compute((64,), lambda i: i)
        s = tx.te.create_schedule(B.op)
        s[B].parallel(B.op.axis[0])
        tx.build(s, [B]).apply()
        supervisor._PROGRAM = "import os, time; time.sleep(0.2); exit(str(os.sched_getaffinity(0)))"
        print(len(os.sched_getaffinity(0)), supervisor.supervise("run", b"", 2, 60).detail)
    """
    environment = os.environ | {"OMP_PROC_BIND": "true"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.decode().strip() == f"1 exit status 1 {os.sched_getaffinity(0)}"
