"""Pooling in two and three dimensions."""

from __future__ import annotations

from typing import Any

import torch

from .._builder import Builder, Value, replaced, require
from .products import Sizes, per_axis
from .registry import translates


def windows(b: Builder, x: Value, pooled: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes) -> dict[str, Any]:
    """The padding after `x` grows to what `ceil_mode` may need."""
    require(len(x.shape) == 2 + spatial_axes(b), "the image has no batch axis")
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


def even_windows(shape: Sizes, pooled: Sizes) -> list[int] | None:
    """The window of adaptive pooling, if all have the same size."""
    is_even = not any(size % count for size, count in zip(shape[2:], pooled[2:]))
    return [size // count for size, count in zip(shape[2:], pooled[2:])] if is_even else None


def spatial_axes(b: Builder) -> int:
    return int(b.operation.split("pool")[1][0])


def shares(b: Builder, size: int, count: int) -> Value:
    """`[count, size]`: whether an adaptive window holds a position, divided by the window's size."""
    index, position = b.positions(count, 0, 2), b.positions(size, 1, 2)
    scaled = b.map("mul", index, size, dtype=torch.int64)
    start, end = (
        b.apply("floor_divide", b.map("add", scaled, extra, dtype=torch.int64), count, dtype=torch.int64)
        for extra in (0, size + count - 1)
    )
    is_inside = b.map("logical_and", b.compare("ge", position, start), b.compare("lt", position, end), dtype=torch.bool)
    return b.map("div", is_inside, b.map("sub", end, start))


def spread(b: Builder, x: Value, shape: Sizes, is_backward: bool) -> Value:
    """Uneven adaptive pooling or its gradient, one axis at a time. A NaN stays within its windows."""
    for axis in range(x.rank - spatial_axes(b), x.rank):
        given, wanted, after = x.shape[axis], shape[axis], x.shape[axis + 1 :]
        weights = b.permute(shares(b, wanted, given), [1, 0]) if is_backward else shares(b, given, wanted)
        weights = b.reshape(weights, [wanted, given] + [1] * len(after))
        terms = b.map("mul", b.reshape(x, [*x.shape[:axis], 1, given, *after]), weights)
        sums = b.reduce("add", b.where(b.compare("gt", weights, 0), terms, 0.0), [axis + 1])
        x = b.reshape(sums, replaced(x.shape, axis, wanted))
    return x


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
    window = x.rank == 2 + spatial_axes(b) and even_windows(x.shape, b.spec().shape)
    return avg_pool(b, x, window) if window else spread(b, x, b.spec().shape, is_backward=False)


@translates("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_avg_pool_backward(b: Builder, dy: Value, x: Value) -> Any:
    window = x.rank == 2 + spatial_axes(b) and even_windows(x.shape, dy.shape)
    return avg_pool_backward(b, dy, x, window) if window else spread(b, dy, x.shape, is_backward=True)
