"""Pooling in two and three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Value, require
from .products import Sizes, per_axis
from .registry import translates


def windows(b: Builder, x: Value, pooled: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes) -> dict[str, Any]:
    """The padding after `x` grows to what `ceil_mode` may need."""
    require(len(x.shape) == 2 + int(b.operation.split("pool")[1][0]), "the image has no batch axis")
    require(x.dtype != torch.int64, "it pools 64-bit integers")
    window, steps, before = per_axis(kernel, x), per_axis(stride or kernel, x), per_axis(padding, x)
    reach = [(count - 1) * step + size for count, step, size in zip(pooled[2:], steps, window)]
    after = [max(pad, end - pad - size) for pad, end, size in zip(before, reach, x.shape[2:])]
    return {"window": window, "stride": steps, "pre_padding": before, "post_padding": after}


def maximum(
    b: Builder, x: Value, pooled: Sizes, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), *options: Any
) -> dict[str, Any]:
    require(not options or set(options[0]) == {1}, "it is dilated")
    return windows(b, x, pooled, kernel, stride, padding) | {"resample_mode": "maxpool"}


def average(
    b: Builder,
    x: Value,
    pooled: Sizes,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> dict[str, Any]:
    geometry, counts_padding = windows(b, x, pooled, kernel, stride, padding), count_include_pad and any(padding)
    require(divisor is None, "it has a divisor of its own")
    require(not counts_padding or geometry["pre_padding"] == geometry["post_padding"], "it counts only some padding")
    return geometry | {"resample_mode": f"avgpool_{'include' if counts_padding else 'exclude'}_padding"}


def even_windows(x: Value, pooled: Sequence[int]) -> list[int]:
    require(not any(size % count for size, count in zip(x.shape[2:], pooled[2:])), "its windows differ in size")
    return [size // count for size, count in zip(x.shape[2:], pooled[2:])]


@translates("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(b: Builder, x: Value, *options: Any) -> list[Value | None]:
    y, index = b.new(b.spec().shape), b.new(b.spec().shape, dtype=torch.int64) if b.specs[1] else None
    b.add("resample_fwd", x=x, y=y, index=index, **maximum(b, x, y.shape, *options))
    return [y, index]


@translates("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool_backward(b: Builder, dy: Value, x: Value, *options: Any) -> Value:
    dx = b.new(x.shape)
    b.add("resample_bwd", dy=dy, index=options[-1], dx=dx, **maximum(b, x, dy.shape, *options))
    return dx


@translates("avg_pool2d avg_pool3d")
def avg_pool(b: Builder, x: Value, *options: Any) -> Value:
    y = b.new(b.spec().shape)
    b.add("resample_fwd", x=x, y=y, **average(b, x, y.shape, *options))
    return y


@translates("avg_pool2d_backward avg_pool3d_backward")
def avg_pool_backward(b: Builder, dy: Value, x: Value, *options: Any) -> Value:
    dx = b.new(x.shape)
    b.add("resample_bwd", dy=dy, dx=dx, **average(b, x, dy.shape, *options))
    return dx


@translates("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(b: Builder, x: Value, output_size: Sizes) -> Any:
    return avg_pool(b, x, even_windows(x, b.spec().shape))


@translates("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_avg_pool_backward(b: Builder, dy: Value, x: Value) -> Any:
    return avg_pool_backward(b, dy, x, even_windows(x, dy.shape))
