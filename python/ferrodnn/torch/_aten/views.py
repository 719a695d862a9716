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
    return b.permute(x, [axis % x.rank for axis in dims]) if x.shape else x


@translates("t transpose.int", is_view=True)
def transpose(b: Builder, x: Value, first: int = 0, second: int = -1) -> Any:
    order = list(range(len(x.shape) or 1))
    order[first], order[second] = order[second], order[first]
    return permute(b, x, order)


def first_kept(size: int, start: int | None) -> int:
    """Where a slice that is not empty starts."""
    return 0 if start is None else start if start >= 0 else max(start + size, 0)


@translates("slice.Tensor", is_view=True)
def slice_(
    b: Builder, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return b.narrow(x, dim % x.rank, first_kept(x.shape[dim], start), b.spec().shape[dim], step)


@translates("select.int", is_view=True)
def select(b: Builder, x: Value, dim: int, index: int) -> Value:
    return b.reshape(b.narrow(x, dim % x.rank, first_kept(x.shape[dim], index), 1), b.spec().shape)
