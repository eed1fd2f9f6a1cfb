"""The compiler, and the cache that saves running it."""

import errno
import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tensorexpr.codegen.target import TARGETS, is_foreign, resolve_target
from tensorexpr.codegen.toolchain import cache
from tensorexpr.ir.errors import ArgumentError, ToolchainError
from tests.support import runtime_kernels as kernels
from tests.support.counting_compiler import Compiler
from tests.support.runtime_kernels import compiled, run_python


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSOREXPR_CACHE_DIR", str(tmp_path / "a cache"))
    monkeypatch.delenv("TENSOREXPR_CACHE_MB", raising=False)
    return tmp_path / "a cache"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    wrapper = Compiler(tmp_path)
    monkeypatch.setenv("CC", str(wrapper.path))
    return wrapper


def works(**options):
    return compiled(kernels.echo("int32"), **options).apply(7) == 7


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_cache_hit_runs_no_compiler_in_any_process(compiler, tmp_path):
    assert works() and works()
    (tmp_path / "a temp").mkdir()
    script = "from tests.support.runtime_kernels import *; print(compiled(echo('int32')).apply(7))"
    assert run_python(script, TMPDIR=str(tmp_path / "a temp")) == "7"
    assert compiler.runs == 1
    assert not list((tmp_path / "a temp").iterdir())


def test_source_flags_features_and_compiler_are_all_in_the_key(compiler):
    native = resolve_target()
    assert works() and works(strict_fp=True) and works(optimize=1)
    assert works(target=native) and works(
        target=replace(native, name="other", features=frozenset())
    )
    assert compiled(kernels.echo("int8")).apply(7) == 7
    compiler.rewrite("# upgraded")
    assert works()
    assert compiler.runs == 7


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:999] + b"?" + b[1000:]]
)
def test_a_damaged_entry_is_rebuilt_and_harms_no_loaded_kernel(compiler, folder, damage):
    loaded = compiled(kernels.echo("int32"))
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert loaded.apply(7) == 7 and works() and works()
    assert compiler.runs == 2


def test_a_writer_killed_midway_leaves_no_entry(folder):
    script = """if True:
        import os, tests.support.runtime_kernels as k
        os.replace = lambda *paths: os._exit(0)
        k.compiled(k.echo("int32"))
    """
    run_python(script)
    assert [path.suffix for path in entries(folder)] == [".partial"]
    assert works()


def test_concurrent_builds_leave_one_whole_entry(compiler, folder):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: works(), range(4)))
    runs = compiler.runs
    assert works() and compiler.runs == runs and len(entries(folder)) == 1


def test_the_cache_is_private_and_ignores_what_others_could_have_written(compiler, folder):
    assert works()
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
    (entry,) = entries(folder)
    entry.chmod(0o666)
    entry.parent.chmod(0o777)
    with pytest.warns(UserWarning, match="other users can write"):
        assert works()
    assert compiler.runs == 2 and stat.S_IMODE(entry.stat().st_mode) == 0o666


def test_a_cache_that_cannot_be_written_only_costs_time(compiler, folder, monkeypatch):
    def refuse(*args, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    assert works()
    with monkeypatch.context() as patch:  # permissions would not stop root
        patch.setattr(cache.tempfile, "mkstemp", refuse)
        patch.setattr(os, "utime", refuse)
        assert works() and compiler.runs == 1
        assert works(optimize=0)
    monkeypatch.setenv("TENSOREXPR_CACHE_DIR", str(compiler.path / "under a file"))
    assert works()


def test_the_cache_drops_its_least_recently_used_entries_and_nothing_else(folder, monkeypatch):
    monkeypatch.setenv("TENSOREXPR_CACHE_MB", "1")
    keys = [cache.key_of(number) for number in range(200)]
    cache.store(keys[0], bytes(20_000))
    (notes := entries(folder)[0].with_name("notes.txt")).write_bytes(bytes(100_000))
    for key in keys[1:]:
        for entry in folder.glob(f"*-{key[0]}/*.kernel"):
            os.utime(entry, (0, entry.stat().st_mtime - 1))
        assert cache.fetch(keys[0])
        cache.store(key, bytes(20_000))
    assert cache.fetch(keys[-1]) and notes.exists()
    assert sum(path.stat().st_size for path in entries(folder) if path != notes) <= 1 << 20
    monkeypatch.setenv("TENSOREXPR_CACHE_MB", "lots")
    with pytest.raises(ArgumentError, match="TENSOREXPR_CACHE_MB"):
        works()


def test_a_missing_compiler_says_how_to_install_one(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "no-such-cc -O2")
    with pytest.raises(ToolchainError, match=r"no such program.*apt install gcc"):
        works()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolchainError, match=r"no C compiler.*apt install gcc"):
        works()


def test_a_compiler_without_openmp_gives_a_serial_kernel(compiler):
    compiler.rewrite('case "$*" in *-fopenmp*) echo "cannot find -lgomp" >&2; exit 1;; esac')
    with pytest.warns(UserWarning, match="has no OpenMP"):
        add = compiled(kernels.add(rank=1, kind="parallel"))
    assert add.apply(np.float32([1]), np.float32([2])) == 3


def test_faults_in_the_users_c_are_explained():
    with pytest.raises(ToolchainError, match="calls the C function nowhere_at_all"):
        compiled(kernels.calling("nowhere_at_all"))
    with pytest.raises(ToolchainError, match=r"(?s)Check the C given to import_c.*oops"):
        compiled(kernels.calling("broken", "int broken(int *out) { return oops; }"))
    with pytest.raises(ToolchainError, match="library no_such_library was not found"):
        works(libraries=["no_such_library"])


@pytest.mark.parametrize("name, flag", [("my lib.so", "-shared"), ("my lib.o", "-c")])
def test_libraries_are_linked_by_path(tmp_path, name, flag):
    (tmp_path / "answer.c").write_text("int answer(int *out) { return 42; }")
    subprocess.run(["gcc", "-fPIC", flag, "answer.c", "-o", name], cwd=tmp_path, check=True)
    assert compiled(kernels.calling("answer"), libraries=[tmp_path / name]).apply()[0] == 42


def test_a_kernel_for_another_machine_has_source_but_does_not_run():
    kernel = compiled(kernels.echo("int32"), next(filter(is_foreign, TARGETS.values())))
    assert "int echo(" in kernel.get_source()
    with pytest.raises(ToolchainError, match="cannot run on this machine"):
        kernel.apply(7)
    assert "echo_run" in compiled(kernels.echo("int32")).get_source("asm")


def test_headers_and_archives_on_the_search_paths_are_in_the_key(tmp_path, monkeypatch):
    def value(c_source, **options):
        return compiled(kernels.calling("value", c_source), **options).apply()[0]

    monkeypatch.setenv("CPATH", str(tmp_path))
    monkeypatch.setenv("LIBRARY_PATH", str(tmp_path))
    (tmp_path / "outer.h").write_text('#include "inner.h"\n')
    for number in (1, 22):
        (tmp_path / "inner.h").write_text(f"int value(int *out) {{ return {number}; }}\n")
        assert value("#include <outer.h>") == number
        subprocess.run(["gcc", "-fPIC", "-c", "-xc", "inner.h"], cwd=tmp_path, check=True)
        subprocess.run(["ar", "rcs", "libmine.a", "inner.o"], cwd=tmp_path, check=True)
        assert value("", libraries=["mine"]) == number


def test_an_entry_too_large_to_keep_pushes_out_no_other(monkeypatch):
    monkeypatch.setenv("TENSOREXPR_CACHE_MB", "1")
    cache.store("a" * 64, b"small")
    cache.store("a" * 63 + "b", bytes(1 << 17))
    assert cache.fetch("a" * 64) == b"small"


def test_kernels_load_where_nothing_may_run_from_tmp_and_nothing_is_cached(monkeypatch):
    monkeypatch.setenv("TENSOREXPR_CACHE_MB", "0")
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=-1))
    assert works()
