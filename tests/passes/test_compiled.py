"""What the passes produce means in C what it means to the interpreter."""

from contextlib import nullcontext

import numpy as np
import pytest

from tensorexpr.codegen.target import host_lacks, resolve_target
from tensorexpr.ir.errors import OutOfRangeError
from tests.support.handmade_ir import build
from tests.support.interpreter import interpret
from tests.support.loop_programs import EXTERNS, RandomProgram, sample_arrays


@pytest.mark.parametrize("seed", range(12))
def test_compiled_random_programs_agree_with_the_interpreter(seed):
    target = resolve_target(("native", "avx2", "portable")[seed % 3])
    if host_lacks(target):
        pytest.skip(f"this machine cannot run {target}")
    program = RandomProgram(seed)
    *_, (_, function) = program.after_each_pass(target.vector_bytes)
    kernel = build(function, target, optimize=1)
    for n in (0, 3, 11):
        arrays = sample_arrays(program.buffers)
        expected = interpret(program.body, arrays, {program.n: n}, EXTERNS)
        with pytest.raises(OutOfRangeError) if expected.failures else nullcontext():
            kernel(*arrays.values(), n)
        np.testing.assert_array_equal(arrays[program.output], expected[program.output])
