"""What `torch.compile` does once, in place, and in which order."""

import copy

import pytest

torch = pytest.importorskip("torch")

from test_torch import compiled
from torch import nn

from ferrodnn.torch import _segment, reports

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture
def plans(monkeypatch):
    """Each native plan that is built."""
    made, plan = [], _segment.Segment._plan

    def recording(*arguments):
        made.append(plan(*arguments))
        return made[-1]

    monkeypatch.setattr(_segment.Segment, "_plan", recording)
    return made


def test_new_sizes_are_neither_translated_nor_planned(device, plans):
    layer = nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True).to(device)
    ours = compiled(layer, dynamic=True)
    for batch, length in [(3, 5), (4, 9), (2, 16), (7, 7), (2, 2), (3, 70)]:
        x = torch.randn(batch, length, 16, device=device, requires_grad=True)
        results = [(y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])) for y in (ours(x), layer(x))]
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
    assert len(reports()) == len(plans) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[2:].sum(0),
        lambda x: x[:5] * 2,
        lambda x: x[: len(x) // 3 + 1].flip(0),
        lambda x: x.reshape(3, -1).t().exp(),
        lambda x: torch.cat([x[3:], x[:3]]).mean(0) / len(x),
        lambda x: torch.linalg.qr(x + 1)[1].abs().new_ones(len(x), 2),
    ],
)
def test_a_translation_serves_only_the_sizes_that_it_is_right_for(function, device):
    ours = compiled(function, dynamic=True)
    for rows in (6, 7, 3, 2, 4, 5, 40):
        x = torch.randn(rows, 3, device=device)
        torch.testing.assert_close(ours(x), function(x))


def test_a_cache_update_writes_only_its_rows(device, plans):
    def step(cache, position, row):
        cache.index_copy_(1, position, row)
        return cache.sum(1)

    ours, caches = compiled(step), torch.zeros(2, 2, 9, 4, device=device)
    for position in torch.tensor([[3], [0], [8], [3], [5]], device=device):
        row = torch.randn(2, 1, 4, device=device)
        torch.testing.assert_close(ours(caches[0], position, row), step(caches[1], position, row))
    torch.testing.assert_close(caches[0], caches[1])
    assert [kind for kind, *_ in plans[0].native.kernels()] == ["scatter", "reduce"] and not reports()[0].left


def swap(a, b):
    old = a.clone()
    a.copy_(b.t())
    b.copy_(old @ old)


def read_later_by_pytorch(a, b):
    old = a.clone()
    a.add_(1)
    return torch.linalg.det(old + a), torch.linalg.det(old), a


def in_part(a, b):
    a[1:].mul_(a[:-1].clone())
    return b.add_(a).t(), b * 2


@pytest.mark.parametrize(
    "function", [swap, read_later_by_pytorch, in_part, lambda a, b: (a.zero_(), b.copy_(b.t() + 1))]
)
def test_inputs_are_updated_as_in_eager(function, device):
    inputs = [torch.randn(4, 4, device=device), torch.randn(4, 8, device=device)[:, ::2]]
    ours, copies = compiled(function), copy.deepcopy(inputs)
    for _ in range(2):
        torch.testing.assert_close((ours(*inputs), inputs), (function(*copies), copies), rtol=1e-4, atol=1e-4)


def test_an_optimizer_step_is_one_graph(device):
    models = [nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 3)).to(device)]
    models.append(copy.deepcopy(models[0]))
    optimizers = [torch.optim.AdamW(model.parameters(), 0.1, foreach=True) for model in models]
    steps = [torch.compile(optimizers[0].step, backend="ferrodnn"), optimizers[1].step]
    for x in torch.randn(4, 2, 5, device=device):
        for model, step in zip(models, steps):
            model.zero_grad()
            model(x).square().sum().backward()
            step()
    torch.testing.assert_close(*(list(model.parameters()) for model in models), rtol=1e-4, atol=1e-5)
    assert [(report.subgraphs, report.left) for report in reports()] == [(1, [])]


def test_large_tensors_of_pytorchs_are_not_all_made_first():
    def noisy(x):
        for _ in range(6):
            x = x.tanh() + torch.rand(x.shape)
        return x

    for side, graphs in [(4, 1), (1024, 4)]:
        x = torch.randn(side, side)
        torch.manual_seed(1)
        ours = compiled(noisy, dynamic=False)(x)
        torch.manual_seed(1)
        torch.testing.assert_close(ours, noisy(x))
        assert reports()[-1].subgraphs == graphs


def test_a_second_compilation_finds_the_tuning(device, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRODNN_CACHE_DIR", str(tmp_path))
    model = nn.Sequential(nn.Embedding(5, 32), nn.Linear(32, 48)).to(device).requires_grad_(False)
    ids, stamps = torch.tensor([[4, 1, 0]], device=device), []
    for _ in range(2):
        torch.compiler.reset()
        torch.testing.assert_close(compiled(lambda ids: model(4 - ids), mode="max-autotune")(ids), model(4 - ids))
        stamps.append([file.stat().st_ino for file in tmp_path.rglob("*.json")])
    assert len(stamps[0]) == 1 and stamps[0] == stamps[1]
