"""Attention under `torch.compile`: PyTorch's fused operations, its encoder's fast path, and `flex_attention`."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from test_torch import assert_is_whole, compiled, with_gradients
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import flex_attention as flex

import ferrodnn
from ferrodnn.torch._rewrites import rewrite

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.filterwarnings("ignore:flex_attention called")]

aten = torch.ops.aten


def repeated(x, times=2):
    batch, heads, tokens, width = x.shape
    return x[:, :, None, :, :].expand(batch, heads, times, tokens, width).reshape(batch, heads * times, tokens, width)


def operands(device, key_heads=2, tokens=9, **options):
    return [
        torch.randn(2, tokens, heads, 8, device=device, **options).transpose(1, 2) for heads in (4, *[key_heads] * 2)
    ]


@pytest.fixture
def fused(monkeypatch):
    """The number of key heads of each fused attention that is added to a graph."""
    heads, add = [], ferrodnn.Graph.sdpa
    monkeypatch.setattr(ferrodnn.Graph, "sdpa", lambda *a, **k: heads.append(k["k"].dims[1]) or add(*a, **k))
    return heads


@pytest.mark.parametrize("dynamic", [False, True])
def test_repeated_keys_become_grouped_heads(dynamic, fused, device):
    def attend(q, k, v):
        mask = torch.ones(9, 9, dtype=torch.bool, device=device).tril(2)
        return F.scaled_dot_product_attention(q, repeated(k), repeated(v), mask).transpose(1, 2).flatten(2)

    inputs = operands(device, requires_grad=True)
    torch.testing.assert_close(
        with_gradients(compiled(attend, dynamic=dynamic), inputs), with_gradients(attend, inputs)
    )
    assert_is_whole()
    assert set(fused) == {2}


def test_the_backward_pass_drops_what_the_forward_pass_dropped():
    def attend(q, k, v):
        return aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.25)[0]

    q, k, _ = operands("cpu", 4, 8, requires_grad=True)
    identity = torch.eye(8).repeat(2, 4, 1, 1).requires_grad_()
    ours = with_gradients(compiled(attend), [q, k, identity])
    is_kept = ours[0] != 0
    wanted = with_gradients(lambda q, k, v: ((q @ k.mT / 8**0.5).softmax(-1) * is_kept / 0.75) @ v, [q, k, identity])
    torch.testing.assert_close(ours, wanted)
    assert 0.65 < is_kept.float().mean() < 0.85
    assert_is_whole()


GPU_KERNELS = {
    "flash": lambda q, k, v, bias: aten._scaled_dot_product_flash_attention(q, k, v, 0.1, True),
    "efficient": lambda q, k, v, bias: aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, 0.1),
    "cudnn": lambda q, k, v, bias: aten._scaled_dot_product_cudnn_attention(q, k, v, bias.detach(), True, 0.1),
}


@pytest.mark.parametrize("kernel", GPU_KERNELS)
def test_each_gpu_kernel_is_replaced_with_its_backward_pass(kernel):
    def joint(q, k, v, bias):
        o = GPU_KERNELS[kernel](q, repeated(k), repeated(v), bias.expand(2, 4, 16, 16))[0]
        return o, *torch.autograd.grad(o, [q, k, v, bias], torch.ones_like(o), allow_unused=True)

    # Fake tensors let the CPU trace any device's operations.
    with FakeTensorMode():
        inputs = [*operands("cpu", tokens=16, requires_grad=True), torch.randn(16, 16, requires_grad=True)]
        module = make_fx(joint)(*inputs)
        rewrite(module)
        shapes = [[getattr(x, "shape", None) for x in function(*inputs)] for function in (module, joint)]
    assert shapes[0] == shapes[1]
    assert "_scaled_dot_product" not in module.code and "clone" not in module.code, module.code


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_the_encoders_fast_path_is_one_graph(norm_first, device):
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True, norm_first=norm_first)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval().to(device)
    x, padding = torch.randn(2, 7, 16, device=device), (torch.arange(7) > torch.tensor([[7], [3]])).to(device)
    causal = torch.ones(7, 7, dtype=torch.bool, device=device).triu(1)

    def encode(x):
        return encoder(x), encoder(x, src_key_padding_mask=padding), encoder(x, causal, is_causal=True)

    torch.testing.assert_close(compiled(encode)(x), encode(x))
    assert_is_whole()


@torch.no_grad()
def test_the_fast_path_of_multihead_attention_gives_its_weights(device):
    layer, x = nn.MultiheadAttention(16, 2, batch_first=True).to(device), torch.randn(2, 7, 16, device=device)
    weights = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj.weight, layer.out_proj.bias

    def attend(x):
        return torch._native_multi_head_attention(x, x, x, 16, 2, *weights, x[..., 0] > 1, True, True, 1)

    torch.testing.assert_close(compiled(attend)(x), attend(x))
    assert_is_whole()


SCORES = {
    "plain": lambda slopes: None,
    "biased": lambda slopes: lambda score, b, h, i, j: score + slopes[h] * (j - i),
    "capped": lambda slopes: lambda score, b, h, i, j: (score * slopes[h]).tanh() * 3,
}


@pytest.mark.parametrize("name", SCORES)
def test_flex_attention(name, fused, device, monkeypatch):
    # PyTorch refuses gradients on the CPU only for want of a kernel of its own.
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)
    documents = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2, 2], device=device)
    mask = flex.create_block_mask(lambda b, h, i, j: (documents[i] == documents[j]) & (i > j), None, None, 9, 9, device)

    def attend(q, k, v, slopes):
        return flex.flex_attention(q, k, v, SCORES[name](slopes), mask, enable_gqa=True) + slopes.sum()

    inputs = [*operands(device, requires_grad=True), torch.rand(4, device=device, requires_grad=True)]
    ours = with_gradients(compiled(attend), inputs)
    assert_is_whole()
    assert bool(fused) == (name != "capped")
    torch.testing.assert_close(ours, with_gradients(attend, inputs))


def test_flex_attention_gives_its_statistics(device):
    def attend(q, k, v):
        return flex.flex_attention(q, k, v, return_aux=flex.AuxRequest(lse=True))

    inputs = operands(device, 4)
    (o, aux), (eager, eager_aux) = compiled(attend)(*inputs), attend(*inputs)
    torch.testing.assert_close((o, aux.lse), (eager, eager_aux.lse), check_stride=True)
    assert_is_whole()
