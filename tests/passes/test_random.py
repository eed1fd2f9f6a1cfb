"""Random programs keep their meaning through each pass of the pipeline."""

import pytest

from tensorexpr.ir.stmt import For
from tests.support.interpreter import interpret
from tests.support.loop_programs import (
    EXTERNS,
    RandomProgram,
    sample_arrays,
    statements_in,
)


@pytest.mark.parametrize("seed", range(80))
def test_each_pass_preserves_results_calls_and_failures(seed):
    program = RandomProgram(seed)
    arrays = sample_arrays(program.buffers)

    def outcomes(body):
        return [interpret(body, arrays, {program.n: n}, EXTERNS).outcome() for n in (0, 3, 11)]

    body = program.body
    expected = outcomes(body)
    for name, function in program.after_each_pass(vector_bytes=(16, 32, 64)[seed % 3]):
        before, body = body, function.body
        if body is not before:
            assert outcomes(body) == expected, f"{name}:\n{before}\n\n{body}"
    assert all(loop.kind == "serial" for loop in statements_in(body, For))
