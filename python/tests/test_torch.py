"""The PyTorch backend, on small functions. In float64 any mistake of translation shows."""

import copy
import inspect
import math
import runpy
from functools import partial
from pathlib import Path

import pytest

import ferrodnn

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from torch import nn

from ferrodnn.torch import _segment, _upsampling, reports

pytestmark = pytest.mark.usefixtures("fresh_compiler")

IMAGE = (2, 4, 9, 8)
CASES = {
    "arithmetic": (lambda x, y: (1 - x).sub(y, alpha=2).div(y.abs() + 1).addcmul(x, y, value=3) ** 3, (3, 5), (5,)),
    "functions": (lambda x: (x.exp().log().erf() + 2).rsqrt().sqrt().reciprocal().neg().clamp(-1.2, -1.1), (40,)),
    "activations": (lambda x: F.silu(x) + F.gelu(x) * F.gelu(x, approximate="tanh") - x.tanh() * x.sigmoid(), (40,)),
    "kinks": (lambda x: F.relu6(4 * x) + F.leaky_relu(x) + F.hardswish(3 * x) + x.relu(), (90,)),
    "selection": (lambda x, y: torch.where(x > y, x, y * 2).masked_fill(y < 0, 3) + torch.maximum(x, y), (6, 7), (7,)),
    "reductions": (
        lambda x: x.sum(0) * x.mean((0, -1), True)[0] + x.amax(0) + x.var(1, keepdim=True)[0] + x.sum(),
        (3, 4, 5),
    ),
    "softmax": (lambda x: x.softmax(1) + x.log_softmax(-1), (3, 4, 5)),
    "views": (lambda x: x.permute(2, 0, 1)[1:, :, ::2].flatten(1).t().unsqueeze(0).expand(2, -1, -1) * 2, (3, 4, 5)),
    "splits": (lambda x: torch.mul(*(x + 1).chunk(2, 1)) + sum(x.unbind(1))[:, None], (3, 4, 5)),
    "products": (lambda a, b, c: torch.baddbmm(c, a, b, beta=2, alpha=3) @ b[0].t(), (2, 3, 4), (2, 4, 5), (5,)),
    "conv1d": (lambda x, w, b: F.conv1d(x, w, b, 2, 1, 2, 2), (2, 4, 9), (6, 2, 3), (6,)),
    "conv3d": (lambda x, w: F.conv3d(x, w, padding=1), (1, 2, 4, 5, 6), (3, 2, 3, 1, 2)),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 2), IMAGE, (4, 3, 3, 3), (6,)),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3, 1, 1) + F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), IMAGE),
    "adaptive_pool": (lambda x: F.adaptive_avg_pool2d(x, (3, 2)), IMAGE),
    "batch_norm": (lambda x, w: F.batch_norm(x, None, None, w, training=True), IMAGE, (4,)),
    "frozen_batch_norm": (lambda x, w, b: F.batch_norm(x, b.detach(), w.detach().exp(), w, b), IMAGE, (4,), (4,)),
    "layer_norm": (lambda x, w: F.layer_norm(x, (9, 8), w) + F.layer_norm(x, (8,)), IMAGE, (9, 8)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "attention": (lambda q, k: F.scaled_dot_product_attention(q, k, k * 2, is_causal=True), IMAGE, IMAGE),
    "plain_attention": (lambda q, k: torch._scaled_dot_product_attention_math(q, k, k, None, 0, True)[0], IMAGE, IMAGE),
    "triangles": (lambda x: x.tril(-1) + 2 * x.triu(2) + torch.ones(9, 8, device=x.device).tril(), IMAGE),
    "scalars": (lambda x, y: x.cos().lerp(y, 0.3) + y.abs() ** x + x.expm1() % 0.7 + F.softplus(x), (3, 5), (5,)),
    "joining": (
        lambda x, y: torch.cat([x.flip(0), x.new_empty(0), torch.stack([y, y.roll(2)])]).repeat(2, 1, 2),
        (3, 5),
        (5,),
    ),
    "padding": (lambda x: F.pad(F.pad(x, (2, -1, 0, 3), "reflect"), (1, -2, 2, 0), value=3), IMAGE),
    "slices": (lambda x: x.slice_scatter(x[:, :2] * 2, 1, -3, -1).select_scatter(x[..., 0], 2, -1)[1], (4, 4, 4, 4)),
    "halves": (lambda x: x.sin() + torch.cat([-x[..., 4:], x[..., :-4]], -1), IMAGE),
    "overlaps": (lambda x: x[:, :3] * x[:, 1:] + (x * 2)[0, 1:] * x[1, :3], IMAGE),
    "thirds": (lambda x: x[2] * x[0] + x[-2], (3, 4)),
    "indexing": (lambda x: x[x.detach()[0, 0, :2, :3].argmax(0) - 1, :, x.detach()[1, 0, :2].argmin(1, True)], IMAGE),
    "ordering": (lambda x: x.sort(1, True).values.cumsum(2).topk(3, 2).values.max(0).values, IMAGE),
    "windows": (lambda x: x.unfold(2, 3, 2).diagonal(-1, 3, 1).diag_embed(1), IMAGE),
    "resizing": (lambda x: F.interpolate(F.interpolate(x, (5, 11), mode="bicubic"), scale_factor=1.5), IMAGE),
    "uneven_pool": (lambda x: F.adaptive_avg_pool2d(x, (4, 11)), IMAGE),
    "weight_norm": (lambda v, g: torch._weight_norm(v, g), (3, 4, 5), (3, 1, 1)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (9, 8), w), IMAGE, (9, 8)),
    "pytorch_between": (
        lambda x, w: F.pad(F.conv2d(x, w).flip(1), (1, 1)).logcumsumexp(2).relu().view(2, -1),
        IMAGE,
        (3, 4, 1, 1),
    ),
}


def compiled(function, **options):
    return torch.compile(function, backend="ferrodnn", fullgraph=True, **options)


def assert_is_whole():
    """Each graph is one of ferrodnn's, and PyTorch does no more than draw random numbers."""
    for report in reports():
        reasons = {reason for *_, reason in report.left}
        assert report.subgraphs == 1 and reasons <= {"it draws from PyTorch's generator"}, str(report)


def with_gradients(function, inputs):
    output = function(*inputs)
    weights = torch.arange(output.numel()).sin().view(output.shape).to(output)
    return output, *torch.autograd.grad(output, inputs, weights)


@pytest.mark.parametrize("name", CASES)
def test_results_gradients_and_strides_are_eagers(name, device):
    function, *shapes = CASES[name]
    inputs = [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]
    ours = with_gradients(compiled(function), inputs)
    # Some of PyTorch's GPU kernels have constants of only float's precision.
    eager = with_gradients(function, [x.detach().cpu().requires_grad_() for x in inputs])
    torch.testing.assert_close(ours, eager, rtol=1e-10, atol=1e-10, check_device=False)
    assert ours[0].stride() == function(*inputs).stride()
    forward, backward = reports()
    assert forward.nodes and (name == "pytorch_between" or not forward.left), str(forward)
    assert name == "pytorch_between" or not backward.left, str(backward)


BAD_INDICES = {
    "embedding": lambda x, index: F.embedding(index, x),
    "index": lambda x, index: x[index],
    "index_copy": lambda x, index: x.index_copy(0, index, x[:2] + 1),
    "cross_entropy": lambda x, index: F.cross_entropy(x[:2], index),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_an_index_out_of_range_raises(name):
    function, x, good = BAD_INDICES[name], torch.randn(4, 4), torch.tensor([0, 3])
    ours = compiled(function)
    for bad in (4, -5 if name == "index" else -1):
        with pytest.raises((IndexError, ferrodnn.Error), match="index"):
            ours(x, torch.tensor([0, bad]))
    torch.testing.assert_close(ours(x, good), function(x, good))
    assert_is_whole()


@pytest.mark.parametrize("ranks", ["23", "32", "22", "33"])
def test_grouped_products(ranks, device):
    shapes = {"23": [(32, 16), (3, 16, 8)], "32": [(3, 8, 16), (16, 32)], "22": [(8, 32), (32, 16)]}
    inputs = [torch.randn(shape, device=device).bfloat16() for shape in shapes.get(ranks, [(3, 8, 16), (3, 16, 8)])]
    inputs = [x.requires_grad_() for x in inputs]
    ends = None if ranks == "33" else torch.tensor([8, 8, 32], dtype=torch.int32, device=device)

    def product(left, right):
        return torch._grouped_mm(left, right, ends)

    torch.testing.assert_close(with_gradients(compiled(product), inputs), with_gradients(product, inputs))
    assert_is_whole()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_saves_its_logits_and_not_their_logarithms(reduction, device):
    def loss(x, w):
        return F.cross_entropy((x @ w).float(), targets, reduction=reduction)

    inputs = [torch.randint(3, shape, device=device).bfloat16().requires_grad_() for shape in [(4, 2), (2, 300)]]
    targets, saved = torch.tensor([5, -100, 299, 0], device=device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it.nbytes) or it, lambda it: it):
        ours = with_gradients(compiled(loss), inputs)
    torch.testing.assert_close(ours, with_gradients(loss, inputs))
    assert max(saved) == 4 * 300 * 2
    assert_is_whole()


@pytest.mark.parametrize("ignored", [-100, 0, 1])
def test_a_loss_that_is_wider_than_its_log_probabilities_saves_only_logits_too(ignored, device):
    def loss(x, w):
        return F.nll_loss((x @ w).log_softmax(1).double(), targets, ignore_index=ignored)

    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in [(4, 2), (2, 300)]]
    targets, saved = torch.tensor([5, ignored, 1, 0], device=device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it.nbytes) or it, lambda it: it):
        ours = with_gradients(compiled(loss), inputs)
    torch.testing.assert_close(ours, with_gradients(loss, inputs), rtol=1e-5, atol=1e-5)
    assert max(saved) == 4 * 300 * 4
    assert_is_whole()


@pytest.mark.parametrize("name", ["halves", "thirds"])
def test_the_gradients_of_slices_that_tile_a_tensor_are_joined(name, device, monkeypatch):
    monkeypatch.delattr(ferrodnn._operations.Operations, "pad")
    monkeypatch.delattr(ferrodnn._operations.Operations, "arange")
    function, shape = CASES[name]
    with_gradients(compiled(function), [torch.randn(shape, device=device, requires_grad=True)])


@pytest.mark.parametrize("padding", [None, 3])
def test_a_table_that_a_head_shares_gets_both_gradients(padding, device):
    ids = torch.tensor([[3, 1, 3], [0, 1, 7]], device=device)

    def tied(table):
        return torch.nn.functional.embedding(ids, table, padding).tanh() @ table.t()

    table = torch.randn(9, 8, device=device, requires_grad=True)
    got, want = (torch.autograd.grad(it(table).square().sum(), table) for it in (compiled(tied), tied))
    torch.testing.assert_close(got, want)
    assert_is_whole()


def test_a_factor_may_be_a_formula_of_open_sizes(device):
    def scaled(x):
        return (x @ x.t() / math.sqrt(x.shape[1])).var(0) * x.shape[0] ** -0.5

    ours = compiled(scaled, dynamic=True)
    for shape in [(5, 7), (6, 3)]:
        x = torch.randn(shape, device=device, requires_grad=True)
        torch.testing.assert_close(with_gradients(ours, [x]), with_gradients(scaled, [x]))
    assert_is_whole()
    assert len(reports()) == 2


def test_upsampling_is_traced_once_for_all_sizes(device):
    def enlarge(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    ours = compiled(enlarge, dynamic=True)
    for side, stance in [(5, "default"), (7, "fail_on_recompile")]:
        x = torch.randn(2, 3, side, side + 1, device=device, requires_grad=True)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(with_gradients(ours, [x]), with_gradients(enlarge, [x]))
    assert_is_whole()


def test_tracing_does_not_change_what_pytorch_exports_with():
    expected = set(torch.export.default_decompositions().keys())
    torch._export.utils._collect_all_valid_cia_ops_for_aten_namespace.cache_clear()
    with _upsampling.whole_upsampling():
        torch.export.default_decompositions()
    assert set(torch.export.default_decompositions().keys()) == expected


def test_what_is_declined_stays_one_operation():
    x = torch.randint(256, [1, 3, 8, 8], dtype=torch.uint8)
    enlarge = partial(F.interpolate, scale_factor=2, mode="bilinear")
    assert torch.equal(compiled(lambda x: enlarge(x))(x), enlarge(x))
    assert [entry[1:] for entry in reports()[0].left] == [
        ("aten.upsample_bilinear2d.default", "it interpolates integers")
    ]


def small_network(device):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    return nn.Sequential(*layers).to(device)


def test_the_report_says_what_stays_and_why(device):
    compiled(lambda x: (x * 2).cumprod(0).histc(3) + 1)(torch.randn(9, device=device))
    assert [entry[1:] for entry in reports()[0].left] == [
        ("aten.cumprod.default", "ferrodnn has no such operation"),
        ("aten.histc.default", "its range depends on data"),
    ]


@pytest.mark.skipif("name" not in inspect.signature(torch.compile).parameters, reason="this PyTorch takes no name")
def test_a_name_is_accepted(device):
    assert compiled(lambda x: x + 1, name="step")(torch.ones(1, device=device)).item() == 2


@torch.no_grad()
def test_the_report_owns_up_to_the_products_that_stay():
    linear, lstm, x = nn.Linear(8, 8), nn.LSTM(8, 16), torch.randn(5, 3, 8)
    eager_lstm = torch.compiler.disable(lambda x: lstm(x))
    torch.compile(lambda x: eager_lstm(linear(x))[0], backend="ferrodnn")(x)
    assert "torch.compile broke the graph" in str(reports()[0]) and "%" not in str(reports()[0])
    with torch._dynamo.config.patch(allow_rnn=True):
        compiled(lambda x: lstm(linear(x) * 2)[0])(x)
    assert reports()[-1].flops + reports()[-1].left_flops == 2 * 15 * (8 * 8 + 4 * 16 * (8 + 16))
    compiled(lambda x: torch.linalg.solve_triangular(x @ x, x, upper=True))(torch.eye(8))
    assert reports()[-1].uncounted == 1 and "cannot be counted" in str(reports()[-1])


def test_changing_sizes_keep_the_cache_bounded(device, monkeypatch):
    monkeypatch.setattr(_segment, "MOST_SIZES", 2)
    model = small_network(device)
    ours = compiled(model, dynamic=True)
    for batch, side in [(2, 9), (4, 11), (2, 9), (5, 12), (4, 11)]:
        x = torch.randn(batch, 3, side, side, device=device, requires_grad=True)
        torch.testing.assert_close(with_gradients(ours, [x]), with_gradients(model, [x]), rtol=1e-4, atol=1e-5)
    assert [report.kind for report in reports()] == ["forward", "backward"]


@pytest.mark.parametrize("cut", [torch.unbind, lambda x: x.split(1), lambda x: x.split([1] * len(x))])
def test_a_graph_pays_only_for_the_pieces_that_it_uses(cut, monkeypatch):
    def recurrence(x):
        state = torch.zeros(4)
        for piece in cut(x):
            state = (state + piece).cummax(0).values
        return state

    views, add_view = [], ferrodnn.Graph.view
    monkeypatch.setattr(ferrodnn.Graph, "view", lambda *given, **named: views.append(0) or add_view(*given, **named))
    x = torch.randn(40, 4)
    torch.testing.assert_close(compiled(recurrence)(x), recurrence(x))
    assert reports()[0].subgraphs == len(x) and len(views) <= 4 * len(x)


def test_a_size_that_depends_on_data_stays_in_pytorch(device):
    x = torch.randn(50, device=device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.testing.assert_close(compiled(lambda x: x[x > 0].exp().sum() + 1)(x), x[x > 0].exp().sum() + 1)


@pytest.mark.parametrize("freeze", [False, True])
def test_weights_may_lie_at_any_byte_as_in_a_mapped_file(freeze):
    model, x = nn.Linear(70, 40, bias=False).requires_grad_(False), torch.randn(3, 70)
    wanted, file = model(x), bytearray(b"odd" + model.weight.numpy().tobytes())
    model.weight.data = torch.frombuffer(file, dtype=torch.float32, offset=3).view(40, 70)
    assert model.weight.data_ptr() % 2
    torch.testing.assert_close(compiled(model, options={"freeze": freeze})(x), wanted)


def test_autocast(device):
    model, x = small_network(device), torch.randn(8, 3, 16, 16, device=device)
    eager = copy.deepcopy(model)
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        outputs = [compiled(model)(x), eager(x)]
    for output in outputs:
        output.float().square().sum().backward()
    torch.testing.assert_close(*outputs, rtol=2e-2, atol=2e-2)
    torch.testing.assert_close(model[5].weight.grad, eager[5].weight.grad, rtol=2e-2, atol=2e-2)
    assert not any(report.left_flops for report in reports())


def test_dropout_does_not_cut_the_graph(device):
    x = torch.full([4000], 2.0, device=device, requires_grad=True)
    y = compiled(lambda x: F.dropout(x * 3, 0.25) + 1)(x)
    y.sum().backward()
    assert set(y.tolist()) == {1, 9} and 0.7 < (y == 9).float().mean() < 0.8 and reports()[0].subgraphs == 1
    torch.testing.assert_close(x.grad, (y.detach() - 1) / 2)


def test_views_and_mutations_keep_their_meaning(device):
    def function(x):
        x.add_(1)
        y = x * 2
        return x[1:], y, y.t(), y.clone()

    x = torch.zeros(4, 3, device=device)[1:]
    tail, y, transposed, clone = compiled(function)(x)
    y.add_(1)
    assert tail.data_ptr() == x[1:].data_ptr() and (x[0, 0], transposed[0, 0], clone[0, 0]) == (1, 3, 2)


def test_graphs_are_dumped_for_the_command_line(device, monkeypatch, tmp_path):
    monkeypatch.setenv("HIPDNN_LOG_GRAPH_DIR", str(tmp_path))
    compiled(small_network(device))(torch.randn(2, 3, 8, 8, device=device))
    assert ferrodnn._native.command(["ferrodnn", "check", *map(str, tmp_path.iterdir())]) == 0


def test_the_graph_api_takes_tensors_and_follows_the_stream(device):
    graph, x = ferrodnn.Graph(torch.bfloat16), torch.zeros(300, 200, dtype=torch.bfloat16, device=device).t()
    tensor = graph.tensor_like(x)
    result = graph.output(graph.pointwise("neg", tensor))
    plan = graph.build(x.device)
    with torch.cuda.stream(torch.cuda.Stream() if x.is_cuda else None):
        y = plan.execute({tensor: x.add_(torch.ones(200, 4000).to(x) @ torch.ones(4000, 300).to(x))})[result]
        torch.testing.assert_close(y, -x, check_stride=True)
    if x.is_cuda:
        with pytest.raises(ferrodnn.InvalidError, match="must be on cuda:0, but the array is on cpu"):
            plan.execute({tensor: x.cpu(), result: y})


class WideNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convolution, self.hidden, self.head = nn.Conv2d(3, 8, 3), nn.Linear(288, 1000), nn.Linear(1000, 300)

    def forward(self, x):
        return self.head(F.gelu(self.hidden(self.convolution(x).relu().flatten(1))))


def distributed_step(rank, directory, batch):
    torch.distributed.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=2)
    model = WideNetwork()
    # Small buckets make the compiler split the model between them.
    parallel = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), backend="ferrodnn")
    parallel(batch.chunk(2)[rank]).square().mean().backward()
    assert len(reports()) > 2 and not any(report.left_flops for report in reports()), reports()
    torch.save([parameter.grad for parameter in model.parameters()], f"{directory}/{rank}")
    torch.distributed.destroy_process_group()


def test_two_processes_give_the_gradients_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, batch = WideNetwork(), torch.randn(8, 3, 8, 8)
    torch.multiprocessing.spawn(distributed_step, (tmp_path, batch), 2)
    model(batch).square().mean().backward()
    for rank in "01":
        torch.testing.assert_close(
            torch.load(tmp_path / rank), [it.grad for it in model.parameters()], rtol=1e-4, atol=1e-8
        )


def test_the_training_examples_loss_follows_eagers(device):
    train = runpy.run_path(str(Path(__file__).parents[2] / "examples/python/train_cnn.py"))["train"]
    ours, eager = (torch.tensor(list(train(backend, 30, device))) for backend in ("ferrodnn", None))
    torch.testing.assert_close(ours, eager, rtol=1e-2, atol=1e-3)
    assert ours[-1] < ours[0] / 2
