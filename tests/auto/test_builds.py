"""Programs at the edges of what auto_schedule assumes. Whatever it chooses must build."""

import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.auto.choices import Choices
from tensorexpr.auto.scheduler import schedule_with
from tensorexpr.passes.loops.unroll import _unrolled_size
from tensorexpr.schedule.stage import AttachType
from tests.support.auto_cases import TINY_MACHINE, computed

# `lower` warns of what `build` would refuse.
pytestmark = pytest.mark.filterwarnings("error")


class Insisting(Choices):
    """Gives one answer, or else the nearest on offer, to a question of whichever stage."""

    def __init__(self, **answers):
        super().__init__()
        self.answers = answers

    def pick(self, stage, question, default, options):
        wanted = self.answers.get(question, default)
        return min([default, *options], key=lambda option: abs(option - wanted))


def insisted(args, sizes=None, **answers):
    return schedule_with(computed(args), TINY_MACHINE, sizes, Insisting(**answers))


def test_a_single_row_of_a_large_table_is_not_prefetched():
    table, row = te.placeholder((50257, 768), name="table"), te.var("row")
    y = ops.layer_norm(te.compute((1, 768), lambda i, j: table[row, j]))
    assert "prefetch" not in str(tx.lower(tx.auto_schedule(y), [table, row, y]))


@pytest.mark.parametrize(
    ("read", "is_whole"),
    [
        (lambda Y, i, j: Y[i, j], True),
        (lambda Y, i, j: Y[i // 64, j], False),
        (lambda Y, i, j: Y[te.min(i, 0), j], False),
        (lambda Y, i, j: te.if_then_else(i < 1, Y[i, j], 0.0), False),
    ],
)
def test_a_stage_is_prefetched_for_only_if_its_readers_need_several_rows(read, is_whole):
    X = te.placeholder((64, 64), name="X")
    Y = te.compute(X.shape, lambda i, j: te.exp(X[i, j]), name="Y")
    Z = te.compute(X.shape, lambda i, j: read(Y, i, j), name="Z")
    s = insisted([X, Z], inline=0, fuse=0, prefetch=1, rows=1)
    assert ("prefetch X" in str(tx.lower(s, [X, Z]))) == is_whole


def test_a_pointwise_convolution_prefetches_along_its_channels():
    X, W = te.placeholder((1, 40, 4, 16), name="X"), te.placeholder((8, 40, 1, 1), name="W")
    args = [X, W, ops.conv2d(X, W)]
    assert "prefetch" in str(tx.lower(insisted(args, pack=0), args))


@pytest.mark.parametrize(("inner", "has_rows"), [(1, True), (4096, False)])
def test_a_panel_is_prefetched_for_only_if_it_has_many_rows(inner, has_rows):
    A, B = te.placeholder((48, 20, inner), name="A"), te.placeholder((inner, 20, 4096), name="B")
    k, r = te.reduce_axis((0, 20), "k"), te.reduce_axis((0, inner), "r")
    C = te.compute((48, 4096), lambda i, j: te.sum(A[i, k, r] * B[r, k, j], axis=[k, r]), name="C")
    s = insisted([A, B, C], pack=1, depth=20 if has_rows else 1)
    assert ("prefetch B" in str(tx.lower(s, [A, B, C]))) == has_rows


def test_the_product_of_many_unknown_sizes_is_only_a_guess():
    A = te.placeholder([te.var(f"n{at}") for at in range(8)], name="A")
    B = ops.reshape(ops.transpose(A) * 2, -1)
    assert "vectorized" in str(tx.lower(tx.auto_schedule(B), [A, B]))


def test_a_short_axis_may_end_at_a_scalar():
    A, B = te.placeholder((9, 20), name="A"), te.placeholder((20, 3), name="B")
    C, count = ops.matmul(A, B), te.var("count")
    k = te.reduce_axis((0, count))
    args = [A, B, count, te.compute((9,), lambda i: te.sum(C[i, k], k))]
    for s in tx.auto_schedule(args[-1]), insisted(args, fuse=0):
        tx.verify(s, args, sizes={count: 2})


@pytest.mark.parametrize("answers", [{"pack": 1}, {"depth": 128}])
def test_a_product_may_be_wider_than_its_estimate(answers):
    n = te.var("n")
    A, B = te.placeholder((30, 200), name="A"), te.placeholder((200, n), name="B")
    args = [A, B, ops.matmul(A, B)]
    tx.verify(insisted(args, {n: 4}, **answers), args, sizes={n: 21})


def test_a_loaded_range_stays_inside_the_axis_that_it_depends_on():
    X, W = te.placeholder((4, 600), name="X"), te.placeholder((600,), name="W")
    ends = te.placeholder((2,), "int32", "ends")

    def body(i, j):
        k = te.reduce_axis((0, ends[j]))
        return te.sum(X[i, k] * W[k], k)

    args = [X, W, ends, te.compute((4, 2), body)]
    tx.lower(tx.auto_schedule(args[-1]), args)


def test_a_chain_of_gathers_is_not_inlined_into_exponentially_many():
    def hop(T):
        return te.compute(T.shape, lambda i: T[T[i] % 64] + T[i])

    X = Y = te.placeholder((64,), "int32", "X")
    for _ in range(30):
        Y = hop(Y)
    s = tx.auto_schedule(Y)
    inlined = "".join("i" if each.attach_type == AttachType.INLINE else " " for each in s.stages)
    assert X in s and max(map(len, inlined.split()), default=0) < 8


def polynomial(x, degree):
    y = x
    for power in range(degree):
        y = y * x + power
    return y


def test_a_large_body_is_not_unrolled_past_the_limit():
    X, k = te.placeholder((200, 64), name="X"), te.reduce_axis((0, 64))
    args = [X, te.compute((137, 64), lambda i, j: te.sum(polynomial(X[i + k, j], 300), k))]
    s = insisted(args, unrolled=1, rows=8, vectors=4)
    assert _unrolled_size(tx.lower(s, args).function.body).operations < 30_000
