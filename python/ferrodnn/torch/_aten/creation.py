"""Tensors that are made from numbers alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Value, require
from .._dims import Dim
from .promotion import number
from .registry import translates


def constant(b: Builder, value: float, dtype: torch.dtype) -> Value:
    if isinstance(value, Dim):
        return b.cast(b.constant(value, torch.int64), dtype)
    return b.constant(number(value, dtype), dtype)


@translates("scalar_tensor")
def filled(b: Builder, value: float, **_: Any) -> Value:
    return b.expand(constant(b, value, b.spec().dtype), b.spec().shape)


@translates("zeros zeros_like new_zeros zero")
def zeros(b: Builder, *_: Any, **__: Any) -> Any:
    return filled(b, 0)


@translates("ones ones_like new_ones")
def ones(b: Builder, *_: Any, **__: Any) -> Any:
    return filled(b, 1)


@translates("full full_like new_full fill.Scalar")
def full(b: Builder, *arguments: Any, **_: Any) -> Any:
    return filled(b, arguments[-1])


@translates("eye eye.m")
def eye(b: Builder, *_: Any, **__: Any) -> Value:
    rows, columns = b.spec().shape
    return b.compare("eq", b.positions(rows, 0, 2), b.positions(columns, 1, 2))


@translates("arange.start arange.start_step")
def arange(b: Builder, start: float, end: float, step: float = 1, **_: Any) -> Value:
    y, is_whole = b.new(b.spec().shape), not (isinstance(start, float) or isinstance(step, float))
    require(is_whole or b.wide.is_floating_point, "its integers come from a start or a step that is a float")
    b.compute_in(*[] if is_whole else [torch.float64])
    b.add("arange", start=start, step=step, y=y)
    return y


@translates("arange")
def arange_from_zero(b: Builder, end: float, **_: Any) -> Any:
    return arange(b, 0, end)


@translates("linspace")
def linspace(b: Builder, start: float, end: float, count: int, **_: Any) -> Value:
    require(b.spec().dtype in (torch.float32, torch.float64), f"its steps are rounded to {b.spec().dtype}")
    b.compute_in(torch.float64)
    return b.apply("lerp", start, end, b.map("div", b.positions(count), max(count - 1, 1)))


def seed_at(b: Builder, seeds: Value, index: int) -> dict[str, Any]:
    """The ports that name a random stream. Streams differ in memory, not in constants, so that kernels are shared."""
    return {"seed": b.narrow(seeds, 0, index, 1), "offset": 0}


@translates("ferrodnn::dropout_mask")
def dropout_mask(b: Builder, seeds: Value, index: int, shape: Sequence[int], order: Any, probability: float) -> Value:
    # The stream follows memory, so that neighbours share the work of the generator.
    draws = b.new([shape[axis] for axis in order], dtype=torch.float32)
    b.add("random", **seed_at(b, seeds, index), distribution="uniform", y=draws)
    return b.compare("ge", b.permute(draws, [order.index(axis) for axis in range(len(shape))]), probability)
