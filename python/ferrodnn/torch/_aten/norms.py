"""Batch, layer, RMS, weight and group normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Value, require
from .products import across_channels, per_channel
from .promotion import opmath
from .registry import translates


def channels(b: Builder, vector: Value | None, x: Value, default: float) -> Value:
    return per_channel(b, vector or b.expand(default, x.shape[1:2]), x)


@translates("_native_batch_norm_legit_no_training")
def batch_norm_inference(
    b: Builder, x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, _: float, eps: float
) -> list[Value]:
    # One factor and one term for each channel leave the least to do for each element.
    factor = b.map("mul", channels(b, weight, x, 1.0), b.map("rsqrt", b.map("add", per_channel(b, variance, x), eps)))
    term = b.map("sub", channels(b, bias, x, 0.0), b.map("mul", per_channel(b, mean, x), factor))
    return [b.map("add", b.map("mul", x, factor), term)]


@translates("_native_batch_norm_legit_functional _native_batch_norm_legit.no_stats")
def batch_norm(b: Builder, x: Value, weight: Value | None, bias: Value | None, *options: Any) -> list[Value]:
    *running, is_training, momentum, eps = options
    require(is_training, "it is not in training")
    y, scale, shift = b.new(x.shape), channels(b, weight, x, 1.0), channels(b, bias, x, 0.0)
    names = ["mean", "inv_variance", "next_running_mean", "next_running_variance"][: 2 + len(running)]
    statistics = {name: b.new(scale.shape) for name in names}
    previous: dict[str, Any] = {"momentum": momentum} if running else {}
    previous |= zip(["prev_running_mean", "prev_running_variance"], (per_channel(b, it, x) for it in running))
    b.add("batchnorm", x=x, scale=scale, bias=shift, epsilon=eps, y=y, **previous, **statistics)
    return [y, *(b.reshape(statistic, x.shape[1:2]) for statistic in statistics.values())]


@translates("native_batch_norm_backward")
def batch_norm_backward(b: Builder, dy: Value, x: Value, weight: Value | None, *options: Any) -> list[Value]:
    running_mean, running_variance, saved_mean, saved_inv_variance, is_training, eps, _ = options
    scale = channels(b, weight, x, 1.0)
    if is_training:
        dx, dscale, dbias = b.new(x.shape), b.new(scale.shape), b.new(scale.shape)
        saved = {"mean": per_channel(b, saved_mean, x), "inv_variance": per_channel(b, saved_inv_variance, x)}
        b.add("batchnorm_backward", dy=dy, x=x, scale=scale, dx=dx, dscale=dscale, dbias=dbias, **saved)
    else:
        inv_variance = b.map("rsqrt", b.map("add", per_channel(b, running_variance, x), eps))
        centered = b.map("sub", x, per_channel(b, running_mean, x))
        dx, dbias = b.map("mul", dy, b.map("mul", scale, inv_variance)), b.reduce("add", dy, across_channels(x))
        dscale = b.map("mul", b.reduce("add", b.map("mul", dy, centered), across_channels(x)), inv_variance)
    return [dx, b.reshape(dscale, x.shape[1:2]), b.reshape(dbias, x.shape[1:2])]


@translates("native_layer_norm")
def layer_norm(
    b: Builder, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    y, (mean, inv_variance) = b.new(x.shape), (b.new(x.shape[: -len(shape)] + (1,) * len(shape)) for _ in range(2))
    parameters = {"scale": weight or b.expand(1.0, shape), "bias": bias or b.expand(0.0, shape), "epsilon": eps}
    b.add("layernorm", x=x, y=y, mean=mean, inv_variance=inv_variance, normalized_dim_count=len(shape), **parameters)
    return [y, mean, inv_variance]


@translates("native_layer_norm_backward")
def layer_norm_backward(
    b: Builder, dy: Value, x: Value, shape: Sequence[int], mean: Value, rstd: Value, weight: Value | None, *_: Any
) -> list[Value]:
    results = {"dx": b.new(x.shape), "dscale": b.new(shape), "dbias": b.new(shape)}
    saved = {"scale": weight or b.expand(1.0, shape), "mean": mean, "inv_variance": rstd}
    b.add("layernorm_backward", dy=dy, x=x, normalized_dim_count=len(shape), **saved, **results)
    return list(results.values())


@translates("_fused_rms_norm")
def rms_norm(b: Builder, x: Value, shape: Sequence[int], weight: Value | None, eps: float | None) -> list[Value]:
    mean_square = b.reduce("avg", b.map("mul", x, x), range(-len(shape), 0))
    inv_rms = b.map("rsqrt", b.map("add", mean_square, torch.finfo(opmath(x.dtype)).eps if eps is None else eps))
    normalized = b.map("mul", x, inv_rms)
    return [b.map("mul", normalized, weight) if weight else normalized, inv_rms]


@translates("_fused_rms_norm_backward")
def rms_norm_backward(
    b: Builder, dy: Value, x: Value, shape: Sequence[int], inv_rms: Value, weight: Value | None, _: Any
) -> list[Value]:
    normalized, gradient = b.map("mul", x, inv_rms), b.map("mul", dy, weight) if weight else dy
    projection = b.reduce("avg", b.map("mul", gradient, normalized), range(-len(shape), 0))
    dx = b.map("mul", b.map("sub", gradient, b.map("mul", normalized, projection)), inv_rms)
    return [dx, b.reshape(b.reduce("add", b.map("mul", dy, normalized), range(x.rank - len(shape))), shape)]


def across_all_but(x: Value, dim: int) -> list[int]:
    return [axis for axis in range(x.rank) if axis != dim % x.rank]


@translates("_weight_norm_interface")
def weight_norm(b: Builder, direction: Value, length: Value, dim: int = 0) -> list[Value]:
    norms = b.reduce("norm2", direction, across_all_but(direction, dim))
    factors = b.map("div", b.reshape(length, norms.shape), norms)
    return [b.map("mul", direction, factors), b.reshape(norms, length.shape)]


@translates("_weight_norm_interface_backward")
def weight_norm_backward(b: Builder, dw: Value, direction: Value, length: Value, norms: Value, dim: int) -> list[Value]:
    products = b.reduce("add", b.map("mul", dw, direction), across_all_but(direction, dim))
    norms = b.reshape(norms, products.shape)
    dlength = b.map("div", products, norms)
    across = b.map("sub", dw, b.map("mul", direction, b.map("div", dlength, norms)))
    return [b.map("mul", across, b.map("div", b.reshape(length, norms.shape), norms)), b.reshape(dlength, length.shape)]


@translates("native_group_norm")
def group_norm(b: Builder, x: Value, weight: Value | None, bias: Value | None, *options: Any) -> list[Value]:
    batch, _, _, groups, eps = options
    results = {"y": b.new(x.shape), "mean": b.new([batch, groups]), "inv_variance": b.new([batch, groups])}
    b.add("group_norm", x=x, epsilon=eps, scale=weight, bias=bias, groups=groups, **results)
    return list(results.values())


@translates("native_group_norm_backward")
def group_norm_backward(b: Builder, dy: Value, x: Value, mean: Value, rstd: Value, *options: Any) -> list[Value]:
    weight, _, count, _, groups, _ = options
    results = {"dx": b.new(x.shape), "dscale": b.new([count]), "dbias": b.new([count])}
    b.add("group_norm_backward", dy=dy, x=x, mean=mean, inv_variance=rstd, scale=weight, groups=groups, **results)
    return list(results.values())
