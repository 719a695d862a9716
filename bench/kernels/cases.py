"""Computations, each written once as a graph and once in PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import ferrodnn

aten, onednn = torch.ops.aten, torch.ops.mkldnn
Function = Callable[..., Any]
EPSILON = 1e-5


@dataclass(frozen=True)
class Input:
    dims: Sequence[int]
    # The axis that is innermost in memory, if not the last.
    innermost: int | None = None
    # Statistics are positive, and float whatever the other tensors are.
    is_statistic: bool = False
    # What makes the elements, if they are not random.
    make: Function | None = None


@dataclass(frozen=True)
class Case:
    inputs: Sequence[Input]
    # Takes a graph and its inputs, and gives one output or several. `eager` gives the same from PyTorch's tensors.
    build: Function
    eager: Function
    # oneDNN's one fused call, and what packs its second input ahead.
    onednn: Function | None = None
    pack: Function | None = None
    # The same from cuDNN.
    cudnn: Function | None = None
    # The same from FlashAttention-2, which has no kernels of Hopper's own.
    flash: Function | None = None
    # Whether torch.compile has anything to fuse.
    compiles: bool = True


@dataclass(frozen=True)
class Conv:
    """A layer that is padded by half its filter, unless the filter tiles the image."""

    batch: int
    size: Sequence[int]
    c: int
    k: int
    filter: Sequence[int]
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    channels_last: bool = True

    @property
    def slides(self) -> dict[str, list[int]]:
        padding = [0 if taps == self.stride else taps // 2 * self.dilation for taps in self.filter]
        return {"stride": [self.stride] * len(padding), "padding": padding, "dilation": [self.dilation] * len(padding)}

    def tensors(self, ports: str) -> list[Input]:
        axes = zip(self.size, self.filter, self.slides["padding"])
        out = [(size + 2 * padding - (taps - 1) * self.dilation - 1) // self.stride + 1 for size, taps, padding in axes]
        dims = {
            "x": [self.batch, self.c, *self.size],
            "w": [self.k, self.c // self.groups, *self.filter],
            "y": [self.batch, self.k, *out],
            "k": [1, self.k] + [1] * len(out),
        }
        return [Input(dims[port], 1 if self.channels_last else None) for port in ports]

    def forward(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return aten.convolution(x, w, None, *self.slides.values(), False, [0] * len(self.size), self.groups)

    def backward(self, dy: torch.Tensor, x: torch.Tensor, w: torch.Tensor, wanted: list[bool]) -> Any:
        rest = (*self.slides.values(), False, [0] * len(self.size), self.groups, wanted)
        return aten.convolution_backward(dy, x, w, [self.k], *rest)

    def fused(self, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor | None = None, tail: str = "none") -> Any:
        stride, padding, dilation = self.slides.values()
        return onednn._convolution_pointwise(x, w, bias, padding, stride, dilation, self.groups, tail, [], "")

    def packed(self, x: torch.Tensor, w: torch.Tensor) -> Any:
        stride, padding, dilation = self.slides.values()
        return onednn._reorder_convolution_weight(w, padding, stride, dilation, self.groups, x.shape)

    def result(self, graph: ferrodnn.Graph, port: str) -> ferrodnn.Tensor:
        return graph.tensor(self.tensors(port)[0].dims, is_virtual=True)


def conv(p: Conv, direction: str) -> Case:
    """A gradient gets all three tensors, as PyTorch wants them, and its graph leaves out the one that it computes."""
    if direction == "fprop":
        forward = lambda g, x, w: g.conv_fprop(x, w, **p.slides)
        return Case(p.tensors("xw"), forward, p.forward, p.fused if len(p.size) > 1 else None, p.packed, compiles=False)

    def build(g: ferrodnn.Graph, dy: Any, x: Any, w: Any) -> ferrodnn.Tensor:
        if direction == "dgrad":
            return g.conv_dgrad(dy, w, dx=p.result(g, "x"), **p.slides)
        return g.conv_wgrad(dy, x, dw=p.result(g, "w"), **p.slides)

    wanted = [direction == "dgrad", direction == "wgrad", False]
    return Case(p.tensors("yxw"), build, lambda *t: p.backward(*t, wanted)[wanted.index(True)], compiles=False)


def conv_bias_relu(p: Conv) -> Case:
    return Case(
        p.tensors("xwk"),
        lambda g, x, w, b: g.pointwise("relu_fwd", g.pointwise("add", g.conv_fprop(x, w, **p.slides), b)),
        lambda x, w, b: (p.forward(x, w) + b).relu(),
        lambda x, w, b: p.fused(x, w, b.flatten(), "relu"),
        cudnn=lambda x, w, b: torch.cudnn_convolution_relu(x, w, b.flatten(), *p.slides.values(), p.groups),
    )


def conv_bn_add_relu(p: Conv) -> Case:
    def build(g: ferrodnn.Graph, x: Any, w: Any, residual: Any, *norm: Any) -> ferrodnn.Tensor:
        normed = g.batchnorm_inference(g.conv_fprop(x, w, **p.slides), *norm)
        return g.pointwise("relu_fwd", g.pointwise("add", normed, residual))

    def eager(x: Any, w: Any, residual: Any, mean: Any, inv_variance: Any, scale: Any, bias: Any) -> torch.Tensor:
        gain = scale * inv_variance
        return (torch.addcmul((bias - mean * gain).to(x.dtype), p.forward(x, w), gain.to(x.dtype)) + residual).relu()

    return Case(p.tensors("xwy") + [Input([1, p.k, 1, 1], is_statistic=True)] * 4, build, eager)


def conv_backward(p: Conv) -> Case:
    """All the gradients of relu(conv(x, w) + bias)."""

    def build(g: ferrodnn.Graph, dy: Any, y: Any, x: Any, w: Any) -> list[ferrodnn.Tensor]:
        dy = g.pointwise("relu_bwd", dy, y, out_0=p.result(g, "y"))
        dy.data_type = x.data_type
        dx = g.conv_dgrad(dy, w, dx=p.result(g, "x"), **p.slides)
        return [dx, g.conv_wgrad(dy, x, dw=p.result(g, "w"), **p.slides), g.reduction("add", dy, y=p.result(g, "k"))]

    return Case(
        p.tensors("yyxw"), build, lambda dy, y, *t: p.backward(aten.threshold_backward(dy, y, 0), *t, [True] * 3)
    )


def separable_conv(depthwise: Conv, k: int) -> Case:
    mix = Conv(depthwise.batch, depthwise.size, depthwise.k, k, (1, 1))

    def build(g: ferrodnn.Graph, x: Any, w: Any, b: Any, mix_w: Any, mix_b: Any) -> ferrodnn.Tensor:
        y = g.pointwise("relu_fwd", g.pointwise("add", g.conv_fprop(x, w, **depthwise.slides), b), relu_upper_clip=6.0)
        y.data_type = x.data_type
        return g.pointwise("add", g.conv_fprop(y, mix_w), mix_b)

    inputs = depthwise.tensors("xwk") + mix.tensors("wk")
    return Case(inputs, build, lambda x, w, b, v, c: mix.forward(F.relu6(depthwise.forward(x, w) + b), v) + c)


def matmul(m: int, k: int, n: int, batch: Sequence[int] = ()) -> Case:
    inputs = [Input([*batch, m, k]), Input([*batch, k, n], -2)]

    def linear(a: torch.Tensor, b: torch.Tensor) -> Any:
        return onednn._linear_pointwise(a, b if b.is_mkldnn else b.T, None, "none", [], "")

    def pack(a: torch.Tensor, b: torch.Tensor) -> Any:
        return onednn._reorder_linear_weight(b.T, m)

    return Case(inputs, lambda g, a, b: g.matmul(a, b), torch.matmul, None if batch else linear, pack, compiles=False)


def matmul_bias_gelu(m: int, k: int, n: int) -> Case:
    return Case(
        [Input([m, k]), Input([k, n], 0), Input([1, n])],
        lambda g, x, w, b: g.pointwise("gelu_fwd", g.pointwise("add", g.matmul(x, w), b)),
        lambda x, w, b: F.gelu(x @ w + b),
        lambda x, w, b: onednn._linear_pointwise(x, w.T, b.flatten(), "gelu", [], "none"),
    )


def swiglu(m: int, k: int, n: int) -> Case:
    return Case(
        [Input([m, k]), Input([k, n], 0), Input([k, n], 0)],
        lambda g, x, gate, up: g.pointwise("mul", g.pointwise("swish_fwd", g.matmul(x, gate)), g.matmul(x, up)),
        lambda x, gate, up: F.silu(x @ gate) * (x @ up),
    )


def pointwise_chain(rows: int, n: int) -> Case:
    def build(g: ferrodnn.Graph, x: Any, bias: Any, scale: Any, residual: Any) -> ferrodnn.Tensor:
        return g.pointwise(
            "add", g.pointwise("mul", g.pointwise("gelu_fwd", g.pointwise("add", x, bias)), scale), residual
        )

    inputs = [Input([rows, n]), Input([1, n]), Input([1, n]), Input([rows, n])]
    return Case(inputs, build, lambda x, bias, scale, residual: F.gelu(x + bias) * scale + residual)


def softmax(rows: int, n: int) -> Case:
    def build(g: ferrodnn.Graph, x: Any) -> ferrodnn.Tensor:
        greatest, total = (g.tensor([rows, 1], data_type="float", is_virtual=True) for _ in range(2))
        powers = g.pointwise("exp", g.pointwise("sub", x, g.reduction("max", x, y=greatest)))
        return g.pointwise("div", powers, g.reduction("add", powers, y=total))

    return Case([Input([rows, n])], build, lambda x: x.softmax(-1))


def add_rmsnorm(rows: int, n: int) -> Case:
    def build(g: ferrodnn.Graph, x: Any, residual: Any, scale: Any) -> list[ferrodnn.Tensor]:
        total = g.pointwise("add", x, residual)
        return [total, g.rmsnorm(total, scale, EPSILON).y]

    def eager(x: torch.Tensor, residual: torch.Tensor, scale: torch.Tensor) -> list[torch.Tensor]:
        total = x + residual
        return [total, F.rms_norm(total, [n], scale[0], EPSILON)]

    return Case([Input([rows, n]), Input([rows, n]), Input([1, n])], build, eager)


def layernorm(rows: int, n: int) -> Case:
    return Case(
        [Input([rows, n]), Input([1, n]), Input([1, n])],
        lambda g, *t: g.layernorm(*t, EPSILON, mean=True, inv_variance=True, forward_phase="training"),
        lambda x, scale, bias: aten.native_layer_norm(x, [n], scale[0], bias[0], EPSILON),
    )


def layernorm_backward(rows: int, n: int) -> Case:
    return Case(
        [Input([rows, n]), Input([rows, n]), Input([1, n])] + [Input([rows, 1], is_statistic=True)] * 2,
        lambda g, *t: g.layernorm_backward(*t[:3], mean=t[3], inv_variance=t[4]),
        lambda dy, x, scale, *stats: aten.native_layer_norm_backward(
            dy, x, [n], *stats, scale[0], scale[0], [True] * 3
        ),
    )


def batchnorm_relu(dims: Sequence[int]) -> Case:
    def build(g: ferrodnn.Graph, *inputs: Any) -> list[ferrodnn.Tensor]:
        y, *stats = g.batchnorm(*inputs, EPSILON, mean=True, inv_variance=True)[:3]
        return [g.pointwise("relu_fwd", y), *stats]

    def eager(x: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor) -> list[torch.Tensor]:
        y, *stats = aten.native_batch_norm(x, scale.flatten(), bias.flatten(), None, None, True, 0.0, EPSILON)
        return [y.relu(), *stats]

    return Case([Input(dims, 1)] + [Input([1, dims[1], 1, 1], is_statistic=True)] * 2, build, eager)


def batchnorm_backward(dims: Sequence[int]) -> Case:
    def eager(dy: torch.Tensor, x: torch.Tensor, *channels: torch.Tensor) -> Any:
        scale, *stats = (each.flatten() for each in channels)
        return aten.native_batch_norm_backward(dy, x, scale, None, None, *stats, True, EPSILON, [True] * 3)

    inputs = [Input(dims, 1)] * 2 + [Input([1, dims[1], 1, 1], is_statistic=True)] * 3
    return Case(inputs, lambda g, *t: g.batchnorm_backward(*t[:3], mean=t[3], inv_variance=t[4]), eager)


def attention(
    q: Sequence[int], kv: Sequence[int], is_causal: bool = False, is_training: bool = False, mask: Input | None = None
) -> Case:
    def build(g: ferrodnn.Graph, q: Any, k: Any, v: Any, d_o: Any, mask: Any = None) -> Any:
        scores = {"causal_mask": is_causal, "attn_mask": mask}
        o, stats = g.sdpa(q, k, v, generate_stats=is_training, **scores)[:2]
        return [o, *g.sdpa_backward(q, k, v, o, d_o, stats, **scores)[:3]] if is_training else o

    def eager(*inputs: torch.Tensor) -> Any:
        leaves = [each.detach().requires_grad_(is_training) for each in inputs[:3]]
        o = F.scaled_dot_product_attention(*leaves, *inputs[4:], is_causal=is_causal, enable_gqa=q[1] != kv[1])
        return [o.detach(), *torch.autograd.grad(o, leaves, inputs[3])] if is_training else o

    cudnn, flash = (sdpa_kernel(it)(eager) for it in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION))
    inputs = [Input(q), Input(kv), Input(kv), Input(q), *filter(None, [mask])]
    return Case(inputs, build, eager, cudnn=cudnn, flash=None if mask else flash, compiles=False)


def padding_mask(batch: int, queries: int, keys: int, is_causal: bool = False) -> Input:
    """As Hugging Face's models pass it. The sequences fill from half of the keys to all of them."""

    def make() -> torch.Tensor:
        key, lengths = torch.arange(keys), torch.linspace(keys, keys // 2, batch).view(-1, 1, 1, 1)
        last = torch.arange(keys - queries, keys) if is_causal else torch.full([queries], keys)
        return torch.where((key < lengths) & (key <= last[:, None]), 0.0, -torch.inf)

    return Input([batch, 1, queries, keys], make=make)
