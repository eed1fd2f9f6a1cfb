"""The elementwise operators with their twins in NumPy or torch, and hard values to give them."""

import math

import ml_dtypes
import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.dtypes import FLOATS


def hard_values(dtype):
    """Sixteen of them: the ends of the range, halves, both zeros, infinities and NaN."""
    if dtype == "bool":
        return np.arange(16) % 3 == 0
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        ends = [info.max, info.min, info.smallest_subnormal, np.inf, -np.inf, np.nan]
        return np.array([*ends, 0, -0.0, 0.1, 0.5, 1, -1, 2.5, -3.5, 7, 300], dtype)
    info = np.iinfo(dtype)
    ends = np.array([info.min, info.min + 1, info.max, info.max - 1, info.max // 2 + 1], dtype)
    return np.concatenate([ends, np.int8([0, 1, 2, 3, 7, 11, 100, -1, -2, -7, -100]).astype(dtype)])


def is_literal(value):
    return not isinstance(value, np.ndarray)


def is_float(value):
    return np.asarray(value).dtype.name in FLOATS


def real(x):
    """Integers become floats as in torch if they are short, and as in NumPy if not."""
    return x if is_float(x) else x.astype(np.result_type(x.dtype, "float32"))


def as_in_torch(function):
    """For what NumPy lacks."""

    def twin(x):
        return function(np.float64(x)).astype(x.dtype if is_float(x) else "float32")

    return twin


def promoted(*values):
    """A float decides the type, as in torch. A literal that does not fit stays as it is."""
    values = [v.item() if isinstance(v, np.generic) else v for v in values]
    arrays = [v for v in values if not is_literal(v)]
    if any(map(is_float, values)):
        floats = {a.dtype.name for a in arrays if is_float(a)} or {"float32"}
        dtype = (
            floats.pop() if len(floats) == 1 else "float64" if "float64" in floats else "float32"
        )
    elif any(type(v) is int for v in values):
        dtype = arrays[0].dtype if arrays and arrays[0].dtype != bool else np.int64
        info = np.iinfo(dtype)
        for v in filter(is_literal, values):
            if not info.min <= v <= info.max:
                dtype = np.result_type(dtype, "int32" if abs(v) < 2**31 else "int64")
    else:
        dtype = np.result_type(*values)
    return [np.asarray(v).astype(dtype) for v in values]


def arithmetic(function):
    return lambda a, b: function(*promoted(a, b))


def by_value(function):
    def twin(a, b):
        if is_float(a) or is_float(b):
            return function(*promoted(a, b))
        return function(np.asarray(a).astype(object), np.asarray(b).astype(object)).astype(bool)

    return twin


def divide(a, b):
    if is_float(a) or is_float(b):
        return np.divide(*promoted(a, b))
    dtype = np.result_type(*(real(v).dtype for v in (a, b) if not is_literal(v)))
    return np.asarray(a).astype(dtype) / np.asarray(b).astype(dtype)


def power(a, b):
    """NumPy refuses a negative power of an integer, which torch rounds toward zero."""
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where(b < 0, np.where((a == 1) | (a == -1), a ** (b & 1), 0), a ** np.maximum(b, 0))


def of_floats(function):
    """Integers become floats as in `divide`."""

    def twin(a, b):
        dtype = divide(a, b).dtype
        return function(*(np.asarray(v).astype(dtype) for v in (a, b)))

    return twin


_REAL_FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p sqrt reciprocal sin cos tan asin acos atan
sinh cosh tanh asinh acosh atanh""".split()
UNARY = {
    **{name: getattr(np, name) for name in "abs isnan isinf isfinite logical_not negative".split()},
    **{name: lambda x, name=name: getattr(np, name)(real(x)) for name in _REAL_FUNCTIONS},
    **{
        name: lambda x, name=name: getattr(np, name)(x) if is_float(x) else x
        for name in "floor ceil trunc round".split()
    },
    "identity": np.copy,
    "sign": lambda x: x if x.dtype == bool else np.sign(x) + x.dtype.type(0),
    "relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "rsqrt": as_in_torch(lambda x: 1 / np.sqrt(x)),
    "erf": as_in_torch(np.vectorize(math.erf)),
    "sigmoid": as_in_torch(lambda x: np.exp(-np.logaddexp(0, -x))),
}
BINARY = {
    **{
        name: arithmetic(getattr(np, name))
        for name in "add subtract multiply floor_divide fmod maximum minimum".split()
    },
    **{
        name: by_value(getattr(np, name))
        for name in "equal not_equal less less_equal greater greater_equal".split()
    },
    "floor_mod": arithmetic(np.mod),
    "power": arithmetic(power),
    "divide": divide,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
    **{name: of_floats(getattr(np, name)) for name in "atan2 hypot copysign".split()},
}
BITWISE = {
    name: arithmetic(getattr(np, name))
    for name in "bitwise_and bitwise_or bitwise_xor left_shift right_shift".split()
}


def results(calls, make=te.create_schedule):
    """Of each `(function, *arguments)`, from one kernel. Arrays become its placeholders."""
    arrays = {id(a): a for _, *arguments in calls for a in arguments if not is_literal(a)}
    inputs = {key: te.placeholder(a.shape, a.dtype) for key, a in arrays.items()}
    outputs = [f(*(inputs.get(id(a), a) for a in arguments)) for f, *arguments in calls]
    kernel = tx.build(make(outputs), [*inputs.values(), *outputs])
    found = kernel.apply(*arrays.values())
    return list(found) if len(outputs) > 1 else [found]


def assert_all(cases, make=te.create_schedule):
    """Each case is `(expected, function, *arguments)`."""
    found = results([case[1:] for case in cases], make)
    for number, (got, (want, function, *arguments)) in enumerate(zip(found, cases, strict=True)):
        given = [a if is_literal(a) else a.dtype.name for a in arguments]
        assert_same(got, want, f"case {number}: {function.__name__}{given}")


def assert_same(got, want, what=""):
    """Integers are equal. Floats are within a few ULP, and their zeros have the same signs."""
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if not is_float(want):
        np.testing.assert_array_equal(got, want, err_msg=str(what))
        return
    info = ml_dtypes.finfo(want.dtype)
    ulps = 1 if want.itemsize == 2 else 4
    got, want = got.astype("float64"), want.astype("float64")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            got, want, ulps * float(info.eps), float(info.smallest_subnormal), err_msg=str(what)
        )
    if not any(name in str(what) for name in ("max", "min", "relu", "clip")):  # either zero will do
        zeros = (want == 0) & (got == 0)
        assert (np.signbit(got) == np.signbit(want))[zeros].all(), what
