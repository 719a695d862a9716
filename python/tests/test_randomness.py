"""Dropout is ferrodnn's and seeded by PyTorch. Other random numbers are PyTorch's own."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from test_torch import assert_is_whole, compiled
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.mark.parametrize("trains", [False, True])
def test_masks_differ_and_follow_the_seed(trains, device):
    def masks(x):
        return torch.stack([F.dropout(x, 0.5), F.dropout(x, 0.5)]) != 0, F.dropout(x.t())

    ours, x = compiled(masks), torch.ones(50, 80, device=device, requires_grad=trains)
    torch.manual_seed(1)
    (first, transposed), (second, _) = ours(x), ours(x)
    torch.manual_seed(1)
    assert torch.equal(ours(x)[0], first) and transposed.stride() == (1, 80)
    for one, other in [(first, second), first]:
        assert 0.45 < (one == other).float().mean() < 0.55
    assert_is_whole()


def test_checkpointing_draws_the_same_mask_again_and_saves_none(device):
    x, saved = torch.ones(4000, device=device, requires_grad=True), []
    ours = compiled(lambda x: checkpoint(lambda x: F.dropout(F.dropout(x, 0.5), 0.5), x, use_reentrant=False))
    with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it.numel()) or it, lambda it: it):
        y = ours(x)
    y.sum().backward()
    assert torch.equal(x.grad, y) and set(y.tolist()) == {0, 4} and saved == [2]
    assert_is_whole()


def test_explicit_draws_are_eagers_and_cut_nothing(device):
    def noisy(x):
        y = (x @ x).t()
        y = y * y.new_empty(len(y), 1).bernoulli_(0.5) + torch.randn_like(y)
        return y @ y * torch.empty_like(y).uniform_() + torch.rand(6, device=device)

    x, results = torch.randn(6, 6, device=device), []
    for function in (compiled(noisy), noisy):
        torch.manual_seed(1)
        results.append(function(x))
    torch.testing.assert_close(*results)
    assert_is_whole()
