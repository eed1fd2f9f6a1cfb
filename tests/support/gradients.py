"""Gradients beside those of torch."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te

torch = pytest.importorskip("torch")


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape))


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def computed(outputs, feeds, how):
    """By `tx.evaluate`, or by a kernel of the "default" or the "auto" schedule."""
    if how == "evaluate":
        return tx.evaluate(outputs, feeds)
    schedule = (tx.auto_schedule if how == "auto" else te.create_schedule)(outputs)
    return listed(tx.build(schedule, [*feeds, *outputs]).apply(*feeds.values()))


def assert_like_torch(
    ours, theirs, *arrays, how="evaluate", shapes=None, fixed=(), order=1, tolerance=1e-9
):
    """For random heads, of the float results by the float arrays, but those at `fixed`."""
    shapes = shapes or [array.shape for array in arrays]
    inputs = [te.placeholder(shapes[at], a.dtype, f"x{at}") for at, a in enumerate(arrays)]
    feeds, given = dict(zip(inputs, arrays, strict=True)), list(map(torch.tensor, arrays))
    given = [t.double() if t.is_floating_point() else t for t in given]
    moved = [at for at, t in enumerate(given) if t.is_floating_point() and at not in fixed]
    wanted, leaves = [inputs[at] for at in moved], [given[at].requires_grad_() for at in moved]
    found, expected = listed(ours(*inputs)), listed(theirs(*given))
    for step in range(order):
        sums, loss = [], 0 * sum(t.nan_to_num(0, 0, 0).sum() for t in leaves)
        for output, twin in zip(found, expected, strict=True):
            if twin.is_floating_point():
                head = te.placeholder(output.shape, output.dtype, "head")
                feeds[head] = normal(*twin.shape, seed=len(feeds) + step).astype(output.dtype)
                sums.append(te.gradient(output, wanted, head))
                loss = loss + (twin * torch.tensor(feeds[head])).sum()
        found = [sum_of(parts) for parts in zip(*sums, strict=True)]
        expected = torch.autograd.grad(loss, leaves, create_graph=step + 1 < order)
    for x, value, twin in zip(wanted, computed(found, feeds, how), expected, strict=True):
        assert (value.dtype, value.shape) == (x.dtype, twin.shape)
        np.testing.assert_allclose(value, twin.detach(), tolerance, tolerance, err_msg=x.name)


def sum_of(tensors):
    return tensors[0] if len(tensors) == 1 else tx.ops.add(tensors[0], sum_of(tensors[1:]))
