"""Joining, padding, reversing and repeating, and writing to slices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._builder import MOST_AXES, Builder, Value, replaced, require
from .indexing import put
from .promotion import converted, number
from .registry import translates
from .views import first_kept

Sizes = Sequence[int]


@translates("cat stack")
def join(b: Builder, pieces: Sequence[Value], dim: int = 0) -> Value:
    y, pieces = b.new(b.spec().shape, dtype=b.spec().dtype), [converted(b, it, b.spec().dtype) for it in pieces]
    if y.rank == 1:
        pieces = [b.with_axis(piece, 0)[0] for piece in pieces]
    b.add("concat", inputs=pieces, axis=dim % y.rank, stacks=pieces[0].rank < y.rank, y=y)
    return y


def margins(padding: Sizes, rank: int) -> tuple[list[int], list[int]]:
    """What comes before and after each axis, from PyTorch's pairs, which start at the last."""
    padding = [*padding, *[0] * (2 * rank - len(padding))]
    return padding[-2::-2], padding[::-2]


def pad(b: Builder, x: Value, before: Sizes, after: Sizes, **filling: Any) -> Value:
    """A negative margin crops."""
    if all(it == 0 for it in (*before, *after)):
        return x
    y = b.new([size + max(low, 0) + max(high, 0) for size, low, high in zip(x.shape, before, after)], dtype=x.dtype)
    b.add("pad", x=x, before=[max(it, 0) for it in before], after=[max(it, 0) for it in after], **filling, y=y)
    for axis, (size, low, high) in enumerate(zip(x.shape, before, after)):
        y = b.narrow(y, axis, max(-low, 0), size + low + high)
    return y


@translates("constant_pad_nd")
def constant_pad(b: Builder, x: Value, padding: Sizes, value: float = 0) -> Value:
    return pad(b, x, *margins(padding, x.rank), mode="constant", value=b.constant(number(value, x.dtype), x.dtype))


def edge_pad(mode: str, b: Builder, x: Value, padding: Sizes) -> Value:
    return pad(b, x, *margins(padding, x.rank), mode=mode)


def edge_pad_backward(mode: str, b: Builder, dy: Value, x: Value, padding: Sizes) -> Value:
    before, after = margins(padding, x.rank)
    dy, dx = pad(b, dy, [max(-it, 0) for it in before], [max(-it, 0) for it in after]), b.new(x.shape)
    b.add(
        "pad_backward",
        dy=dy,
        before=[max(it, 0) for it in before],
        after=[max(it, 0) for it in after],
        mode=mode,
        dx=dx,
    )
    return dx


for name, mode in {"reflection": "reflect", "replication": "replicate"}.items():
    for axes in "123":
        translates(f"{name}_pad{axes}d")(partial(edge_pad, mode))
        translates(f"{name}_pad{axes}d_backward")(partial(edge_pad_backward, mode))


@translates("slice_backward")
def slice_backward(b: Builder, dy: Value, shape: Sizes, dim: int, start: int | None, end: Any, step: int) -> Value:
    axis, start, zeros = dim % dy.rank, first_kept(shape[dim], start), [0] * dy.rank
    if step != 1:
        return put(b, b.full(shape, 0, dy.dtype), {axis: b.positions(dy.shape[axis], axis, dy.rank, start, step)}, dy)
    return pad(b, dy, replaced(zeros, axis, start), replaced(zeros, axis, shape[axis] - start - dy.shape[axis]))


@translates("slice_scatter")
def slice_scatter(
    b: Builder, x: Value, source: Value, dim: int = 0, start: int | None = None, end: Any = None, step: int = 1
) -> Value:
    axis, start, count = dim % x.rank, first_kept(x.shape[dim], start), source.shape[dim]
    source = converted(b, source, x.dtype)
    if count == x.shape[axis]:
        return source
    # An input may be a cache, which a scatter updates in place. A selection fuses with its neighbours.
    if step != 1 or not x.tensor.is_virtual:
        return put(b, x, {axis: b.positions(count, axis, x.rank, start, step)}, source)
    offset = b.positions(x.shape[axis], axis, x.rank, -start)
    is_inside = b.map("logical_and", b.compare("ge", offset, 0), b.compare("lt", offset, count), dtype=torch.bool)
    source = source if count == 1 else slice_backward(b, source, x.shape, axis, start, end, 1)
    return b.where(is_inside, source, x, x.dtype)


@translates("select_scatter")
def select_scatter(b: Builder, x: Value, source: Value, dim: int, index: int) -> Any:
    return slice_scatter(b, x, b.reshape(source, replaced(x.shape, dim % x.rank, 1)), dim, index)


@translates("select_backward")
def select_backward(b: Builder, dy: Value, shape: Sizes, dim: int, index: int) -> Any:
    return select_scatter(b, b.full(shape, 0, dy.dtype), dy, dim, index)


@translates("flip")
def flip(b: Builder, x: Value, dims: Sizes) -> Value:
    if not (x.shape and dims):
        return x
    y = b.new(x.shape, dtype=x.dtype)
    b.add("flip", x=x, axes=[dim % x.rank for dim in dims], y=y)
    return y


@translates("roll")
def roll(b: Builder, x: Value, shifts: Sizes, dims: Sizes = ()) -> Value:
    x, dims = (x, dims) if dims and x.shape else (b.flatten(x), [0])
    y, totals = b.new(x.shape, dtype=x.dtype), [0] * x.rank
    for dim, shift in zip(dims, shifts):
        totals[dim] += shift
    b.add("roll", x=x, shifts=totals, y=y)
    return b.reshape(y, b.spec().shape)


@translates("repeat")
def repeat(b: Builder, x: Value, repeats: Sizes) -> Value:
    pairs = zip(repeats, [*[1] * (len(repeats) - x.rank), *x.shape])
    axes = [axis for count, size in pairs for axis in [(1, count), (size, size)] if axis[1] != 1]
    require(len(axes) <= MOST_AXES, f"it needs more than {MOST_AXES} axes")
    return b.reshape(b.expand(b.reshape(x, [it[0] for it in axes]), [it[1] for it in axes]), b.spec().shape)
