"""Plain kernels on torch's tensors, first by the checks and then by the plan of an earlier call."""

import pytest

import tensorexpr as tx
from tensorexpr import te

torch = pytest.importorskip("torch")


@pytest.fixture(params=[False, True], ids=["plain", "profiled"])
def flip(request):
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[3 - i], name="B")
    return tx.build(te.create_schedule(B.op), [A, B], profile=request.param)


def test_parameters_are_taken_where_no_gradient_is_recorded(flip):
    source, result = (torch.nn.Parameter(torch.arange(4.0)) for _ in range(2))
    for mode in torch.no_grad, torch.no_grad, torch.inference_mode:
        with mode():
            result.zero_()
            flip(source, result)
        assert result.tolist() == [3, 2, 1, 0]
        with pytest.raises(tx.Error, match=r"A needs a gradient.*tx\.to_torch"):
            flip(source, result)


@pytest.mark.parametrize("view", [lambda t: t[:4], lambda t: t[::2], lambda t: t.detach()[4:]])
def test_autograd_notices_a_write_into_what_it_has_saved(flip, view):
    for _ in range(3):
        weight, saved = torch.ones(8, requires_grad=True), torch.ones(8)
        loss = (weight * saved).sum()
        flip(view(saved), torch.empty(4))
        loss.backward(retain_graph=True)
        flip(torch.arange(4.0), view(saved))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_plan_hides_no_overlap_and_no_other_layout(flip):
    for _ in range(2):
        flip(torch.ones(4), result := torch.empty(4))
    flip(both := torch.arange(4.0), both)
    assert both.tolist() == [3, 2, 1, 0]
    flip(torch.arange(8.0)[::2], result)
    assert result.tolist() == [6, 4, 2, 0]
    flip(torch.arange(4.0)._neg_view(), result)
    assert result.tolist() == [-3, -2, -1, 0]
    with torch.inference_mode():
        flip(both, result := torch.empty(4))
    assert result.tolist() == [0, 1, 2, 3]
