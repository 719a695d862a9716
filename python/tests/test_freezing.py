"""`freeze` packs weights once, and never serves stale ones."""

import copy

import pytest

torch = pytest.importorskip("torch")

from torch import nn

from ferrodnn.torch import _segment, reports

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def frozen(model, **options):
    return torch.compile(model, backend="ferrodnn", options={"freeze": True}, **options)


def network(device="cpu"):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 40)
    return nn.Sequential(*layers).to(device).eval().requires_grad_(False)


@pytest.fixture
def constants(monkeypatch):
    """The number of constants of each plan that is built."""
    counts, plan = [], _segment.Segment._plan

    def counting(self, tensors, frozen, *layouts):
        counts.append(len(frozen.digests))
        return plan(self, tensors, frozen, *layouts)

    monkeypatch.setattr(_segment.Segment, "_plan", counting)
    return counts


UPDATES = {
    "in_place": lambda model: model[0].weight.mul_(2),
    "one_element_through_data": lambda model: model[4].weight.data[17, 5].add_(30),
    "new_data": lambda model: setattr(model[4].weight, "data", torch.randn_like(model[4].weight)),
    "new_parameter": lambda model: setattr(model[4], "weight", nn.Parameter(-model[4].weight, False)),
    "state_dict": lambda model: model.load_state_dict(network().state_dict()),
    "buffer": lambda model: model[1].running_mean.add_(1),
    "numpy": lambda model: model[0].weight.cpu().numpy().fill(0.5),
}


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_is_noticed_at_every_size(update, device):
    model, inputs = network(device), [torch.randn(batch, 3, 4, 4, device=device) for batch in (2, 3)]
    ours = frozen(model, dynamic=True)
    for _ in range(3):
        torch.testing.assert_close([ours(x) for x in inputs], [copy.deepcopy(model)(x) for x in inputs])
        UPDATES[update](model)


@pytest.mark.parametrize("update", UPDATES)
def test_autocast_converts_a_weight_once_and_again_after_an_update(update, device, monkeypatch):
    weights, run = [], _segment.Segment.run

    def recording(self, sizes, tensors):
        weights.append([it for it in tensors if isinstance(it, nn.Parameter) and it.dim() > 1])
        return run(self, sizes, tensors)

    monkeypatch.setattr(_segment.Segment, "run", recording)
    model, x = network(device), torch.randn(2, 3, 4, 4, device=device)
    ours = frozen(model)
    for _ in range(3):
        with torch.autocast(device, torch.bfloat16):
            torch.testing.assert_close([ours(x), ours(x)], [copy.deepcopy(model)(x)] * 2, rtol=3e-2, atol=3e-2)
        UPDATES[update](model)
    assert [it.dtype for it in weights[0]] == [torch.bfloat16] * 2
    assert list(map(id, weights[0])) == list(map(id, weights[1]))
    assert {(report.subgraphs, len(report.left)) for report in reports()} == {(1, 0)}


def test_memory_that_others_can_write_is_not_frozen():
    model, x = network(), torch.randn(2, 3, 4, 4)
    array, ours = model[4].weight.numpy(), frozen(model)
    ours(x)
    array *= 3
    torch.testing.assert_close(ours(x), model(x))
    assert reports()[0].unfrozen == 1 and "not frozen" in str(reports()[0])


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_weight_that_was_lent_to_numpy_stays_frozen_unless_the_array_is_kept(is_kept):
    model, x = network(), torch.randn(2, 3, 4, 4)
    ours, kept = frozen(model), []
    ours(x)
    for _ in range(2):
        array = kept.pop() if kept else model[4].weight.numpy()
        array *= 3
        kept += [array] if is_kept else []
        del array
        torch.testing.assert_close(ours(x), copy.deepcopy(model)(x))
    assert reports()[0].unfrozen == is_kept


def test_weights_are_packed_once_for_each_change(constants):
    model, other, x = network(), network(), torch.randn(2, 3, 4, 4)
    ours = frozen(model)
    for _ in range(3):
        ours(x)
        model[0].weight.data_ptr()  # which could be used to write
    assert constants == [2]
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close([ours(x), ours(x), frozen(other)(x)], [other(x)] * 3)
    assert constants == [2, 2, 2]


def test_a_weight_that_keeps_changing_is_let_go(constants):
    model, x = network(), torch.randn(2, 3, 4, 4)
    ours = frozen(model)
    for _ in range(10):
        model[4].weight.neg_()
        torch.testing.assert_close(ours(x), copy.deepcopy(model)(x))
    assert constants == [2, 2, 2, 1]


def test_a_cache_that_another_graph_updates_is_read_anew(device):
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("keys", torch.zeros(4, 4, device=device))

        def forward(self, x):
            self.keys.add_(x)
            torch._dynamo.graph_break()
            return x @ self.keys

    ours, ones = frozen(Cached()), torch.ones(4, 4, device=device)
    with torch.inference_mode():
        assert [ours(ones)[0, 0].item() for _ in range(3)] == [4, 8, 12]
