"""Under compat, topi has TVM's results and dtypes where those are not NumPy's."""

import numpy as np

from tensorexpr import te
from tensorexpr.compat.names import MODULES
from tests.support.operator_cases import assert_all
from tests.support.te_checks import refused

topi = type("topi", (), MODULES["tvm.topi.nn"]())


def test_elements_keep_tvms_types():
    x, y, half = np.uint8([200, 3]), np.int8([-1, -7]), np.float16([1, 2])
    floats = np.float32([0.5, -2.5, np.nan])
    assert_all(
        [
            (np.int32([400, 6]), topi.multiply, x, 2),
            (np.uint8([199, 252]), topi.add, x, y),
            (np.float32([1.5, 2.5]), topi.add, half, 0.5),
            (np.array([True, True]), topi.less, x, y),
            (np.int32([0, -3]), topi.divide, y, 2),
            (np.float32([10]), topi.floor_divide, np.float32([1]), 0.1),
            (np.float32([0.5, 1.5, np.nan]), topi.floor_mod, floats, 2),
            (np.uint8([14, 1]), topi.sqrt, x),
            (np.float32([1, -3, np.nan]), topi.round, floats),
            (np.float32([1, -1, 0]), topi.sign, floats),
            (np.uint8([9, 3]), topi.clip, x, -5, 9.5),
            (np.uint8([9, 9]), topi.clip, x, 9, 5),
            (np.uint8([200, 3, 255, 249]), lambda *parts: topi.concatenate(parts), x, y),
        ]
    )


def test_reductions_gathers_and_windows_keep_tvms_results():
    x, at, row = np.uint8([200, 100, 3]), np.int32([-1, 4]), np.float32([[[[1, 2, 3]]]])
    small, wide = np.int8([[100, 100]]), np.int32([[2, 1]])
    pooled = np.float32([[[[1, 3, -np.inf]]]])
    assert_all(
        [
            (np.uint8(47), topi.sum, x),
            (np.True_, topi.sum, np.array([True, True])),
            (np.uint8(60000 % 256), topi.prod, x),
            (np.int32(2), topi.argmin, x),
            (np.uint8([200, 3]), topi.take, x, at),
            (np.uint8([3, 100]), topi.take, x, at, 0, 0, "wrap"),
            (np.int8([[44]]), topi.dense, small, wide),
            (np.int32([[300]]), topi.matmul, small, wide, False, True),
            (pooled, topi.pool2d, row, (1, 2), (1, 2), 1, (0, 1), "max", True),
        ]
    )
    with refused("mode is 'raise'", "clip"):
        topi.take(te.placeholder(3), te.placeholder(2, "int32"), mode="raise")


def test_a_float16_product_is_the_stage_that_a_script_schedules():
    a, image = te.placeholder((4, 4), "float16"), te.placeholder((1, 1, 3, 3), "float16")
    products = topi.matmul(a, a), topi.dense(a, a), topi.conv2d_nchw(image, image, 1, 0, 1)
    assert [(t.dtype, len(t.op.reduce_axis)) for t in products] == [
        ("float16", n) for n in (1, 1, 3)
    ]


def test_positions_that_int32_cannot_hold_are_refused():
    with refused("int32 cannot number"):
        topi.argmax(te.placeholder((2**16, 2**16)))
