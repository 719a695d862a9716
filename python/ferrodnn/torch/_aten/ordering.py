"""Sorting, the positions of extremes, and counting."""

from __future__ import annotations

from functools import partial

import torch

from .._builder import Builder, Value, replaced, require
from .indexing import put
from .promotion import number
from .registry import translates


def position_of_extreme(largest: bool, b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    x, axis = (b.flatten(x), 0) if dim is None else b.with_axis(x, dim)
    indices = b.new(replaced(x.shape, axis, 1), dtype=torch.int64)
    b.add("argmax", x=x, axis=axis, largest=largest, indices=indices)
    return b.reshape(indices, b.spec().shape)


def extreme(largest: bool, b: Builder, x: Value, dim: int, keepdim: bool = False) -> list[Value | None]:
    values = b.reshape(b.reduce("max" if largest else "min", x, [dim]), b.spec().shape)
    return [values, b.specs[1] and position_of_extreme(largest, b, x, dim)]


for name in ["max", "min"]:
    translates(f"arg{name}")(partial(position_of_extreme, name == "max"))
    translates(f"{name}.dim")(partial(extreme, name == "max"))


@translates("sort sort.stable")
def sort(b: Builder, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Value]:
    x, axis = b.with_axis(x, dim)
    values, indices = b.new(x.shape, dtype=x.dtype), b.new(x.shape, dtype=torch.int64)
    b.add("sort", x=x, axis=axis, descending=descending, values=values, indices=indices)
    return [b.reshape(result, b.spec().shape) for result in (values, indices)]


@translates("topk")
def topk(b: Builder, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    x, axis = b.with_axis(x, dim)
    swap = list(range(x.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    x = b.permute(x, swap)
    values, indices = (b.new([*x.shape[:-1], k], dtype=dtype) for dtype in (x.dtype, torch.int64))
    b.add("topk", x=x, k=k, largest=largest, values=values, indices=indices)
    return [b.reshape(b.permute(result, swap), b.spec().shape) for result in (values, indices)]


@translates("histc")
def histogram(b: Builder, x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    require(min < max, "its range depends on data")
    require(x.dtype not in (torch.float16, torch.bfloat16), "it counts in 16 bits")
    low, high, x = number(min, x.dtype), number(max, x.dtype), b.flatten(x)
    is_inside = b.map("logical_and", b.compare("ge", x, low), b.compare("le", x, high), dtype=torch.bool)
    place = b.cast(b.map("div", b.map("mul", b.map("sub", x, low), bins), high - low), torch.int64)
    place = b.where(is_inside, b.map("min_op", place, bins - 1, dtype=torch.int64), 0, torch.int64)
    return put(b, b.full([bins], 0, torch.int64), {0: place}, b.cast(is_inside, torch.int64), "add")
