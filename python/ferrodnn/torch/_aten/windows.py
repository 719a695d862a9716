"""Sliding windows and diagonals: views whose elements no slice picks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._builder import Builder, Value, replaced
from .indexing import along, gathered, index, index_put, put
from .registry import translates


def window_positions(b: Builder, count: int, size: int, step: int) -> Value:
    return b.map("add", b.positions(count, 0, 2, step=step), b.positions(size, 1, 2), dtype=torch.int64)


def windows_last(axis: int, rank: int) -> list[int]:
    return [*range(axis + 1), *range(axis + 2, rank), axis + 1]


@translates("unfold", is_view=True)
def unfold(b: Builder, x: Value, dim: int, size: int, step: int) -> Value:
    x, axis = b.with_axis(x, dim)
    windows = gathered(b, x, axis, window_positions(b, (x.shape[axis] - size) // step + 1, size, step))
    return b.reshape(b.permute(windows, windows_last(axis, windows.rank)), b.spec().shape)


@translates("unfold_backward")
def unfold_backward(b: Builder, dy: Value, shape: Sequence[int], dim: int, size: int, step: int) -> Value:
    if not shape:
        return b.reshape(dy, [])
    axis = dim % len(shape)
    count, order = dy.shape[axis], windows_last(axis, dy.rank)
    dy = b.reshape(b.permute(dy, [order.index(at) for at in range(dy.rank)]), replaced(shape, axis, count * size))
    positions = along(b, window_positions(b, count, size, step), axis, len(shape))
    return put(b, b.full(shape, 0, dy.dtype), positions, dy, "add")


def on_diagonal(b: Builder, rank: int, count: int, offset: int, *dims: int) -> tuple[list[int], list[Value | None]]:
    """An order of the axes with the diagonal's two last, and the indices that pick it from there."""
    axes = [dim % rank for dim in dims]
    indices = [b.positions(count, start=max(start, 0)) for start in (-offset, offset)]
    return [*(axis for axis in range(rank) if axis not in axes), *axes], [*[None] * (rank - 2), *indices]


@translates("diagonal", is_view=True)
def diagonal(b: Builder, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    order, indices = on_diagonal(b, x.rank, b.spec().shape[-1], offset, dim1, dim2)
    return index(b, b.permute(x, order), indices)


@translates("diagonal_scatter")
def diagonal_scatter(b: Builder, x: Value, source: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    order, indices = on_diagonal(b, x.rank, source.shape[-1], offset, dim1, dim2)
    return b.permute(index_put(b, b.permute(x, order), indices, source), [order.index(axis) for axis in range(x.rank)])


@translates("diagonal_backward")
def diagonal_backward(b: Builder, dy: Value, shape: Sequence[int], offset: int, dim1: int, dim2: int) -> Any:
    return diagonal_scatter(b, b.full(shape, 0, dy.dtype), dy, offset, dim1, dim2)


@translates("diag_embed")
def diag_embed(b: Builder, x: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    return diagonal_backward(b, x, b.spec().shape, offset, dim1, dim2)
