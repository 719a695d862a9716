"""Reshapes, permutations and slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._builder import Builder, Value
from .registry import translates


@translates("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims alias detach", is_view=True)
def reshape(b: Builder, x: Value, *_: Any) -> Value:
    return b.reshape(x, b.spec().shape)


@translates("expand", is_view=True)
def expand(b: Builder, x: Value, size: Sequence[int], implicit: bool = False) -> Value:
    return b.expand(x, b.spec().shape)


@translates("permute", is_view=True)
def permute(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    return b.view(x, b.spec().shape, permutation=[axis % len(dims) for axis in dims])


@translates("t transpose.int", is_view=True)
def transpose(b: Builder, x: Value, first: int = 0, second: int = -1) -> Any:
    order = list(range(len(x.shape) or 1))
    order[first], order[second] = order[second], order[first]
    return permute(b, x, order)


def narrow(b: Builder, x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    starts, stops, steps, shape = [0] * len(x.shape), list(x.shape), [1] * len(x.shape), list(x.shape)
    starts[axis], stops[axis], steps[axis], shape[axis] = start, start + (count - 1) * step + 1, step, count
    return x if tuple(shape) == x.shape else b.view(x, shape, start=starts, stop=stops, step=steps)


@translates("slice.Tensor", is_view=True)
def slice_(
    b: Builder, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    kept = range(x.shape[dim])[start:end:step]
    return narrow(b, x, dim, kept.start, len(kept), step)


@translates("select.int", is_view=True)
def select(b: Builder, x: Value, dim: int, index: int) -> Value:
    return b.reshape(narrow(b, x, dim, index % x.shape[dim], 1), b.spec().shape)
