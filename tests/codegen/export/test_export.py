import ctypes
import hashlib
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import load, ops, te
from tensorexpr.codegen.c.text.names import is_system_header
from tensorexpr.codegen.runtime.callbacks import register_func
from tensorexpr.codegen.target import host_arch, resolve_target
from tensorexpr.ir.errors import ArgumentError, Error, OutOfRangeError, ToolchainError
from tests.support import EXPORTS_V1, EXPORTS_V2, ROOT
from tests.support import runtime_kernels as kernels
from tests.support.handmade_ir import emit
from tests.support.runtime_kernels import compiled

same = np.testing.assert_array_equal

STRICT = ["-O2", "-Wall", "-Wextra", "-Werror"]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def gather():
    return compiled(kernels.gather())


@pytest.fixture
def folder(gather, tmp_path):
    return gather.export(tmp_path / "new" / "my kernels")


def check_gather(kernel):
    a = np.arange(5.0)
    same(kernel.apply(a, np.int32([4, 9, 1, 9]), 2), [[4], [1]])
    with pytest.raises(OutOfRangeError, match="outside its 5 elements"):
        kernel.apply(a, np.int32([5, 0]), 1)
    with pytest.raises(ArgumentError, match="count is 3, above 1"):
        kernel.apply(a, np.int32([4, 0]), 3)
    with pytest.raises(ArgumentError, match=r"Out must have shape \(1, 1\)"):
        kernel(a, np.int32([4, 0]), 1, np.zeros((2, 1)))


def test_a_moved_export_loads_with_all_its_checks(gather, folder, tmp_path):
    assert sorted(contents(folder)) == ["gather.c", "gather.h", "gather.manifest.json"]
    loaded = load(str(folder.rename(tmp_path / "moved")))
    check_gather(loaded)
    assert repr(loaded) == repr(gather)
    assert contents(loaded.export(tmp_path / "again")) == contents(tmp_path / "moved")


def test_a_loaded_kernel_works_out_compound_shapes(tmp_path):
    image = te.placeholder((1, 1, te.var("h"), te.var("w")))
    pooled = ops.max_pool2d(image, 2, ceil_mode=True)
    tx.build(te.create_schedule(pooled.op), [image, pooled]).export(tmp_path)
    same(load(tmp_path).apply(np.float32([[[[1, 2, 3], [6, 5, 4]]]])), [[[[6, 4]]]])


def test_an_export_of_version_1_still_loads():
    """These files stand for those that users hold. They are never regenerated."""
    check_gather(load(EXPORTS_V1, "gather"))
    same(load(EXPORTS_V1, "reverse").apply(np.float32([1, 2]), 3), [[2, 1], [6, 3]])


def test_version_2_loads_with_the_arrays_that_may_be_one():
    append, rows = load(EXPORTS_V2, "append"), np.zeros((3, 4), "float32")
    assert [(a.name, b.name) for a, b in append.signature.in_place] == [("out", "cache")]
    append(rows, np.float32([1, 2, 3, 4]), 1, rows)
    same(rows, [[0] * 4, [1, 2, 3, 4], [0] * 4])


def test_an_export_survives_windows_line_ends_and_a_json_formatter(folder):
    manifest = folder / "gather.manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent="\t", sort_keys=True))
    for name, content in contents(folder).items():
        (folder / name).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    check_gather(load(folder))


@pytest.mark.parametrize("suffix", [".c", ".h", ".manifest.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b.replace(b"int32", b"int64"),
        lambda b: b"\xff" + b,
        lambda b: b"[" * 100_000,
        None,
    ],
)
def test_a_damaged_or_missing_file_is_refused_by_name(folder, suffix, damage):
    file = folder / f"gather{suffix}"
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(ArgumentError, match=f"{suffix} is damaged|holds no manifest"):
        load(folder)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"version": 3, "parameters": None}, "version 3, which is newer .* Upgrade"),
        ({"version": "1"}, "damaged: its version is '1'"),
        ({"format": "other"}, "not the manifest of a tensorexpr kernel"),
        ({"target": "-O0"}, "damaged: there is no target"),
        ({"terms": [["call", "print", 1]]}, "damaged: .* is no term"),
        ({"terms": []}, "damaged: it has no entry '#"),
        ({"sizes": []}, "damaged: the declarations do not match"),
        ({"symbol": "../gather"}, "damaged"),
    ],
)
def test_a_manifest_from_another_writer_is_refused_with_the_reason(folder, changes, message):
    file = folder / "gather.manifest.json"
    data = json.loads(file.read_text()) | changes
    del data["digest"]
    compact = json.dumps(data, sort_keys=True, separators=(",", ":"))
    file.write_text(json.dumps(data | {"digest": hashlib.sha256(compact.encode()).hexdigest()}))
    with pytest.raises(ArgumentError, match=message):
        load(folder)


def test_a_path_that_is_no_folder_is_refused(gather, folder):
    for path in (folder / "absent", folder / "gather.c", folder.parent, None):
        with pytest.raises(Error, match="folder"):
            load(path)
    with pytest.raises(Error, match="cannot be exported"):
        gather.export(folder / "gather.c")


def test_a_new_export_replaces_the_old_one_and_leaves_other_files_alone(folder):
    (folder / "manifest.json").write_text("mine")
    compiled(kernels.add(rank=1, name="gather")).export(folder)
    assert load(folder).apply(np.float32([1]), np.float32([2])) == 3
    assert len(contents(folder)) == 4 and contents(folder)["manifest.json"] == b"mine"


@pytest.mark.parametrize("name", ["gather.c", "gather.h", "gather.manifest.json"])
def test_a_file_that_the_user_wrote_or_edited_is_never_overwritten(gather, folder, tmp_path, name):
    (fresh := tmp_path / "fresh").mkdir()
    for place in (folder, fresh):
        with (place / name).open("a") as file:
            file.write("/* mine */")
        before = contents(place)
        with pytest.raises(ArgumentError, match=f"would overwrite .*{name}"):
            gather.export(place)
        assert contents(place) == before


def test_kernels_share_a_folder_unless_their_names_clash_in_c(folder):
    compiled(kernels.add(name="my.add")).export(folder)
    with pytest.raises(ArgumentError, match="would overwrite"):
        compiled(kernels.add(name="my-add")).export(folder)
    assert load(folder, "my.add").name == load(folder, "my_add").name == "my.add"
    for name in (None, "other"):
        with pytest.raises(ArgumentError, match="holds the kernels gather, my_add"):
            load(folder, name)


def test_an_export_for_another_machine_can_be_retargeted(tmp_path):
    compiled(kernels.gather(), "avx2" if host_arch() == "aarch64" else "neon").export(tmp_path)
    with pytest.raises(ToolchainError, match="cannot run on this machine"):
        check_gather(load(tmp_path))
    check_gather(load(tmp_path, target="native"))


def test_a_loaded_kernel_calls_python_again(tmp_path):
    register_func("test_export.copy", lambda a, out, n, label: np.copyto(out, a), override=True)
    compiled(kernels.calling_python("test_export.copy")).export(tmp_path)
    same(load(tmp_path).apply(np.float32([1, 2])), [1, 2])


def test_the_header_and_the_source_of_a_kernel_that_calls_python_compile_as_one(tmp_path):
    compiled(kernels.calling_python("test_export.copy")).export(tmp_path)
    run(tmp_path, "gcc", *STRICT, "-include", "calling_python.h", "-c", "calling_python.c")
    assert (tmp_path / "calling_python.o").exists()


@pytest.mark.parametrize("level", ["-O1", "-O2"])
def test_gcc_keeps_a_parallel_loop_in_which_it_sees_a_null_address(level, tmp_path):
    X = te.placeholder((9, 1, 3), "int32", name="X")
    P = te.compute(X.shape, lambda *i: X[i], name="P")
    Y = te.compute((1, 3), lambda i, j: P[0, (i + 2) * 2**62 % 1, j] + P[j, 0, 0], name="Y")
    s = te.create_schedule(Y.op)
    s[Y].parallel(Y.op.axis[1])
    s[P].compute_at(s[Y], Y.op.axis[1])
    tx.build(s, [X, Y], name="cross").export(tmp_path)
    flags = [level, "-fopenmp", "-shared", "-fPIC"]
    run(tmp_path, "gcc", *flags, "cross.c", "-o", "cross.so")
    x, y = np.arange(27, dtype="int32"), np.full(3, -1, "int32")
    assert ctypes.CDLL(str(tmp_path / "cross.so")).cross(x.ctypes, y.ctypes) == 0
    assert y.tolist() == [0, 4, 8]


CALLER = """
#include <stdlib.h>
#include "gather.h"
#include "gather.h"
#include "odd.h"
#include "reverse.h"
#include "calling_python.h"

static int count_elements(int site, const tx_value *values) {
  *(float *)values[2].pointer = (float)values[1].integer;
  return site;
}

int main(void) {
  const double a[] = {5, 6, 7};
  const int32_t at[] = {2, 0, 3, 0};
  const float x[] = {1, 2};
  double out[2];
  float y[2], z[2];
  void *scratch = aligned_alloc(64, reverse_scratch_bytes(10, 2));
  int wrong = gather(a, at, 1, out, 3, 4) || out[0] != 7 || !gather(a, at, 2, out, 3, 4)
      || odd(x, x, y, 2) || y[1] != 4
      || reverse_run(y, x, 10, z, 2, scratch) || z[0] != 20
      || calling_python(x, y, 2, count_elements) || y[0] != 2;
  free(scratch);
  return wrong;
}
"""


@pytest.mark.parametrize("openmp", [[], ["-fopenmp"]], ids=["serial", "openmp"])
@pytest.mark.parametrize("cc, cxx", [("gcc", "g++"), ("clang", "clang++")])
def test_kernels_with_any_names_link_into_one_c_or_cpp_program(folder, cc, cxx, openmp):
    need(cc, cxx)
    (folder / "main.c").write_text("int main(void) { return 0; }")
    if subprocess.run([cc, *openmp, "main.c"], cwd=folder, capture_output=True).returncode:
        pytest.skip(f"{cc} has no OpenMP library")
    odd = kernels.add(
        1, kind="parallel", name="*/ odd /* ??/\n\u202e\\", names=["class", "*/", "é"]
    )
    for function in (odd, kernels.reverse_twice(), kernels.calling_python("*/")):
        compiled(function).export(folder)
    (folder / "main.c").write_text(CALLER)
    sources = [path.name for path in folder.glob("*.c") if path.name != "main.c"]
    run(folder, cc, "-std=c11", *STRICT, *openmp, "-c", *sources)
    objects = [name.replace(".c", ".o") for name in sources]
    for driver in ([cc, "-std=c11"], [cxx, "-std=c++11", "-x", "c++"]):
        run(folder, *driver, *STRICT, *openmp, "main.c", "-x", "none", *objects, "-o", "main")
        run(folder, "./main")


def layer(target):
    """tanh(A @ B), with a packed operand, vector tails, threads and scratch."""
    m = te.var("m")
    A, B = te.placeholder((m, 13), name="A"), te.placeholder((13, 21), name="B")
    product = ops.matmul(A, B)
    result = ops.tanh(product)
    s = te.create_schedule(result.op)
    packed = s.cache_read(B, "local", [product])
    strip, _ = s[result].split(result.op.axis[0], 4)
    s[result].parallel(strip)
    s[product].compute_at(s[result], strip)
    for stage in (s[packed], s[product], s[result]):
        stage.vectorize(stage.split(stage.op.axis[1], 8)[1])
    return tx.build(s, [A, B, result], target=target, name="layer")


LAYER_CALLER = """
#include <stdio.h>
#include "layer.h"

int main(void) {
  float a[7 * 13], b[13 * 21], out[7 * 21];
  for (int i = 0; i < 7 * 13; ++i) a[i] = (float)(i % 11 - 5) / 8;
  for (int i = 0; i < 13 * 21; ++i) b[i] = (float)(i % 5 - 2) / 8;
  if (layer(a, b, out, 7)) return 1;
  for (int i = 0; i < 7 * 21; ++i) printf("%.9g ", out[i]);
  return 0;
}
"""


@pytest.mark.parametrize(
    "target, cc, options, emulator",
    [
        ("native", "gcc", ["-fopenmp"], []),
        ("native", "clang", [], []),
        ("neon", "aarch64-linux-gnu-gcc", ["-static"], ["qemu-aarch64"]),
    ],
)
def test_a_vectorized_export_is_right(tmp_path, target, cc, options, emulator):
    need(cc, *emulator)
    kernel = layer(target)
    kernel.export(tmp_path)
    (tmp_path / "main.c").write_text(LAYER_CALLER)
    flags = ["-std=c11", *STRICT, *options, *kernel.target.flags]
    run(tmp_path, cc, *flags, "main.c", "layer.c", "-lm", "-o", "main")
    a, b = (np.arange(7 * 13) % 11 - 5) / 8, (np.arange(13 * 21) % 5 - 2) / 8
    expected = np.tanh(a.reshape(7, 13) @ b.reshape(13, 21)).ravel()
    printed = np.array(run(tmp_path, *emulator, "./main").split(), float)
    np.testing.assert_allclose(printed, expected, atol=1e-6)
    if emulator:
        assert ".4s" in kernel.get_source("asm")


def test_the_example_builds_and_runs(tmp_path):
    need("make")
    for name in ("Makefile", "export_kernels.py", "main.c"):
        shutil.copy(ROOT / "examples" / "export" / name, tmp_path)
    printed = run(tmp_path, "make", "-s", f"PYTHON={sys.executable}").splitlines()
    assert printed[1:] == ["blurred[3][4] = 405", "picked[0][5] = 705", "pick refused row 40"]


@pytest.mark.parametrize("names", [("f", "f_run"), ("f_scratch_bytes", "f")])
def test_kernels_that_could_not_be_linked_do_not_share_a_folder(names, tmp_path):
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[i] * 2, name="B")
    first, second = (tx.build(te.create_schedule(B.op), [A, B], name=name) for name in names)
    before = contents(first.export(tmp_path))
    with pytest.raises(ArgumentError, match=f"also defines the C function {max(names)}"):
        second.export(tmp_path)
    assert contents(tmp_path) == before


def test_a_name_that_is_no_text_is_refused(folder):
    with pytest.raises(Error, match="Pass the name of one kernel"):
        load(folder, ["gather"])


def test_the_header_says_how_to_pack_a_prepacked_operand(tmp_path):
    A, B = te.placeholder((20, 3), name="A"), te.placeholder((3, 5), name="B")
    plan = tx.data_tile(ops.matmul(A, B), prepacked=[B], tile=(4, 4, 2))
    tx.build(plan.schedule, plan.args, name="f").export(tmp_path)
    header = " ".join((tmp_path / "f.h").read_text().replace("\n *", "").split())
    assert "packed as the rhs in tiles of 4 N by 2 K, from sizes (5, 3)" in header
    assert "[x / X0][k / K0][x % X0][k % K0]" in header
    b = np.arange(15, dtype="float32").reshape(3, 5)
    packed = plan.layout.rhs.pack(b)
    assert all(packed[x // 4, k // 2, x % 4, k % 2] == b[k, x] for k, x in np.ndindex(3, 5))


def test_no_kernel_hides_a_header_of_the_system(tmp_path):
    for name in ("math", "stdint", "omp", "stdio", "features", "string!"):
        compiled(kernels.add(rank=1, name=name), optimize=0).export(tmp_path)
    assert emit(kernels.add(name="Math"), resolve_target()).symbol == "kernel_Math"
    assert load(tmp_path, "math").apply(np.float32([1]), np.float32([2])) == 3
    includes = "".join(f"#include <{name}.h>\n" for name in ("math", "omp", "stdio", "string"))
    (tmp_path / "main.c").write_text(
        f'{includes}#include "kernel_math.h"\nint main(void) {{ float a = 1, b; '
        'printf("%g", kernel_math(&a, &a, &b, 1) + exp(0) + strlen("") + omp_get_level()); }'
    )
    run(tmp_path, "gcc", *STRICT, "-fopenmp", "-I.", "main.c", "kernel_math.c", "-lm")
    assert run(tmp_path, "./a.out") == "1"


def test_the_systems_own_headers_are_all_known():
    standard = "assert ctype errno fenv inttypes locale math signal stdatomic stdio stdlib string"
    posix = "tgmath threads time wchar dirent fcntl pthread regex sys/socket sys/wait unistd omp"
    source = "".join(f"#include <{name}.h>\n" for name in f"{standard} {posix}".split())
    text = subprocess.check_output(
        ["gcc", "-D_GNU_SOURCE", "-E", "-dI", "-"], input=source.encode()
    )
    included = set(re.findall(r"#include(?:_next)? <([A-Za-z]\w*)\.h>", text.decode()))
    assert len(included) > 20 and all(map(is_system_header, included))


def test_a_new_export_takes_away_the_header_of_version_1_that_hid_the_systems(tmp_path):
    for file in EXPORTS_V1.glob("math.*"):
        shutil.copy(file, tmp_path)
    with pytest.raises(ArgumentError, match=r"math\.h would hide"):
        load(tmp_path, target="avx2" if host_arch() == "aarch64" else "neon").export(tmp_path / "b")
    kernel, header = compiled(kernels.add(rank=1, name="math")), tmp_path / "math.h"
    header.write_text(header.read_text() + "/* mine */")
    with pytest.raises(ArgumentError, match=r"would delete .*math\.h"):
        kernel.export(tmp_path)
    header.unlink()
    assert all(name.startswith("kernel_math.") for name in contents(kernel.export(tmp_path)))
