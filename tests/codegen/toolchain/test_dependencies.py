"""A kernel runs the headers and libraries that are there when it is built."""

import ctypes
import os
import shlex
import shutil
import subprocess

import pytest

from tensorexpr.codegen.toolchain import compiler
from tensorexpr.ir.errors import ToolchainError
from tests.support import runtime_kernels as kernels
from tests.support.runtime_kernels import compiled


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, with characters in its name that make would quote."""
    (folder := tmp_path / "my $pro#ject é").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TENSOREXPR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)
    return folder


@pytest.fixture
def value(monkeypatch):
    """What the C function `value` gives. A second build must agree, and run no compiler."""

    def build(source="", **options):
        function = kernels.calling("value", source)
        result = compiled(function, optimize=0, **options).apply()[0]
        with monkeypatch.context() as patch:
            patch.delattr(compiler, "run")
            assert compiled(function, optimize=0, **options).apply()[0] == result
        return result

    return build


def define(path, number):
    """Every version has one size and one date."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"int value(int *out) {{ return {number}; }}\n")
    os.utime(path, (1e9, 1e9))
    return path


def make_library(path, number, *options):
    source = define(path.with_suffix(".c"), number)
    code = path.with_suffix(".o") if path.suffix == ".a" else path
    kind = "-c" if path.suffix == ".a" else "-shared"
    subprocess.run(["gcc", "-fPIC", kind, source, "-o", code, *options], check=True)
    if path.suffix == ".a":
        subprocess.run(["ar", "rcs", path, code], check=True)
    return path


@pytest.mark.parametrize(
    "cc, options, source",
    [
        ("gcc", "-I .", "#include <k.h>"),
        ("clang", "-isystem {quoted}", "#include <k.h>"),
        ("gcc", "-include k.h", ""),
        ("gcc", "", "#include <{project}/k.h>"),
        ("gcc", "", '#define CONFIG "k.h"\n#include CONFIG'),
    ],
)
def test_an_edited_header_is_compiled(project, value, monkeypatch, cc, options, source):
    if not shutil.which(cc):
        pytest.skip(f"{cc} is not installed")
    monkeypatch.setenv("CC", f"{cc} {options.format(quoted=shlex.quote(str(project)))}")
    for number in (1, 2):
        define(project / "k.h", number)
        assert value(source.format(project=project) + "\nint value(int *);") == number


def test_a_header_that_comes_to_hide_another_is_compiled(project, value, monkeypatch):
    monkeypatch.setenv("CC", "gcc -I ./first -I second/ -I third")
    (project / "outer").mkdir()
    (project / "outer" / "outer.h").write_text('#include "sub/k.h"\n')
    for number, folder in enumerate(["third", "second", "first", ".", "outer"]):
        define(project / folder / "sub" / "k.h", number)
        assert value('#include "outer/outer.h"') == number


def test_a_header_that_was_only_asked_after_is_compiled_once_it_is_there(project, value):
    source = '#if __has_include("k.h")\n#include "k.h"\n#else\n#define value(out) 0\n#endif'
    assert value(source) == 0
    define(project / "k.h", 1)
    assert value(source) == 1


def test_each_working_folder_has_its_own_headers(project, value, monkeypatch):
    for number in (1, 2):
        monkeypatch.chdir(define(project / str(number) / "k.h", number).parent)
        assert value('#include "k.h"') == number


def test_a_header_that_is_edited_during_the_build_is_compiled_again(project, value, monkeypatch):
    def run_then_edit(*args, **variables):
        result = run(*args, **variables)
        define(project / "k.h", 2)
        return result

    run = compiler.run
    define(project / "k.h", 1)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "run", run_then_edit)
        assert compiled(kernels.calling("value", '#include "k.h"'), optimize=0).apply()[0] == 1
    assert value('#include "k.h"') == 2


def test_an_archive_that_is_rebuilt_or_hidden_is_linked(project, value, monkeypatch):
    monkeypatch.setenv("CC", "gcc -Lfirst -L second")
    monkeypatch.setenv("LIBRARY_PATH", f"{project}/third:{project}/fourth")
    for number, folder in enumerate(["fourth", "fourth", "third", "second", "first"]):
        make_library(project / folder / "libmine.a", number)
        assert value(libraries=["mine"]) == number


@pytest.mark.parametrize("how", ["by path", "by name", "loaded by the user"])
def test_a_shared_library_that_is_rebuilt_once_loaded_is_refused(project, value, monkeypatch, how):
    name = how.replace(" ", "_")
    monkeypatch.setenv("CC", shlex.join(["gcc", "-L.", "-Wl,-rpath,."]))
    path = make_library(project / f"lib{name}.so", 1)
    libraries = [name if how == "by name" else path]
    if how == "loaded by the user":
        ctypes.CDLL(str(path))
    else:
        assert value(libraries=libraries) == 1
        make_library(path, 1)  # as when a notebook's cell is run again
        assert value(libraries=libraries) == 1
    make_library(path, 2)
    with pytest.raises(ToolchainError, match=f"another version of .*lib{name}.so.* Restart Python"):
        value(libraries=libraries)
    assert value(libraries=[make_library(project / "libother.so", 2)]) == 2


def test_a_library_with_the_soname_of_a_loaded_one_is_refused(project, value):
    old, new = (make_library(project / f"{n}.so", n, "-Wl,-soname,libtwin.so.1") for n in (1, 2))
    assert value(libraries=[old]) == 1
    with pytest.raises(ToolchainError, match="another file name and soname"):
        value(libraries=[new])
