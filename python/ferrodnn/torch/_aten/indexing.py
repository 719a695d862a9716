"""Reading and writing at positions that are data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._builder import MOST_AXES, Builder, Value, broadcast, replaced, require
from .creation import constant
from .promotion import converted
from .registry import translates

Indices = Sequence[Value | None]
MASKS = (torch.bool, torch.uint8)
REDUCTIONS = {"add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amin": "min", "amax": "max"}


def take(b: Builder, x: Value, indices: dict[int, Value], wraps_negative: bool = False) -> Value:
    """`indices` have the rank of `x`, and are given by axis."""
    others = [1 if axis in indices else size for axis, size in enumerate(x.shape)]
    y = b.new(broadcast(others, *(index.shape for index in indices.values())), dtype=x.dtype)
    b.add("take", x=x, indices=list(indices.values()), axes=list(indices), wraps_negative=wraps_negative, y=y)
    return y


def put(
    b: Builder, x: Value, indices: dict[int, Value], updates: Value, mode: str = "replace", wraps_negative: bool = False
) -> Value:
    """The mirror of `take`. `updates` broadcast."""
    y, places = b.new(x.shape, dtype=x.dtype), {"indices": list(indices.values()), "axes": list(indices)}
    b.add("scatter", x=x, updates=updates, **places, mode=mode, wraps_negative=wraps_negative, y=y)
    return y


def along(b: Builder, index: Value, axis: int, rank: int) -> dict[int, Value]:
    """A list of positions on one axis."""
    return {axis: b.reshape(index, replaced([1] * rank, axis, math.prod(index.shape)))}


def gathered(b: Builder, x: Value, axis: int, index: Value) -> Value:
    """`x` with one axis replaced by all of the index's."""
    y = b.new([*x.shape[:axis], *(index.shape or [1]), *x.shape[axis + 1 :]], dtype=x.dtype)
    b.add("gather", x=x, indices=index, axis=axis, y=y)
    return y


@translates("index_select")
def index_select(b: Builder, x: Value, dim: int, index: Value) -> Value:
    return b.reshape(gathered(b, *b.with_axis(x, dim), index), b.spec().shape)


@translates("embedding")
def embedding(b: Builder, table: Value, indices: Value, *_: Any) -> Any:
    return index_select(b, table, 0, indices)


@translates("embedding_dense_backward")
def embedding_backward(b: Builder, dy: Value, indices: Value, count: int, padding: int, by_frequency: bool) -> Value:
    rows = along(b, indices, 0, 2)
    dy = b.reshape(dy, [rows[0].shape[0], dy.shape[-1]])
    if by_frequency:
        uses = put(b, b.full([count, 1], 0, b.wide), rows, b.constant(1, b.wide), "add")
        dy = b.map("div", dy, take(b, uses, rows), dtype=dy.dtype)
    if padding >= 0:
        dy = b.where(b.compare("eq", rows[0], padding), 0.0, dy, dy.dtype)
    return put(b, b.full(b.spec().shape, 0, dy.dtype), rows, dy, "add")


def corner(b: Builder, x: Value, shape: Sequence[int], whole_axis: int | None = None) -> Value:
    """The start of `x`, as large as `shape` on every axis but one."""
    for axis, size in enumerate(shape):
        x = x if axis == whole_axis else b.narrow(x, axis, 0, size)
    return x


@translates("gather")
def gather(b: Builder, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    (x, axis), (index, _) = b.with_axis(x, dim), b.with_axis(index, dim)
    return b.reshape(take(b, corner(b, x, index.shape, axis), {axis: index}), b.spec().shape)


def combine(b: Builder, x: Value, indices: dict[int, Value], updates: Value, reduce: str, include_self: bool) -> Value:
    """One of PyTorch's reductions into `x`."""
    require(reduce != "mean" or x.dtype.is_floating_point, "it takes the mean of integers")
    mode = REDUCTIONS.get(reduce, "add")
    if not include_self:
        x = put(b, x, indices, updates if mode in ("min", "max") else b.constant(int(mode == "mul"), x.dtype))
    y = put(b, x, indices, updates, mode)
    if reduce == "mean":
        counts = put(b, b.full(x.shape, int(include_self), b.wide), indices, b.constant(1, b.wide), "add")
        return b.map("div", y, b.map("max_op", counts, 1.0))
    return y


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter(
    b: Builder, x: Value, dim: int, index: Value, source: Any, reduce: str | None = None, include_self: bool = True
) -> Value:
    (x, axis), (index, _) = b.with_axis(x, dim), b.with_axis(index, dim)
    updates = (
        corner(b, source, index.shape[: source.rank]) if isinstance(source, Value) else constant(b, source, x.dtype)
    )
    # An axis on which `index` is shorter than `x` is indexed too.
    shorter = [at for at in range(x.rank) if at != axis and index.shape[at] != x.shape[at]]
    indices = {at: b.positions(index.shape[at], at, x.rank) for at in shorter} | {axis: index}
    y = combine(b, x, indices, updates, reduce, include_self) if reduce else put(b, x, indices, updates)
    return b.reshape(y, b.spec().shape)


@translates("scatter_add")
def scatter_add(b: Builder, x: Value, dim: int, index: Value, source: Value) -> Any:
    return scatter(b, x, dim, index, source, "add")


@translates("index_copy")
def index_copy(b: Builder, x: Value, dim: int, index: Value, source: Value) -> Value:
    x, axis = b.with_axis(x, dim)
    return b.reshape(put(b, x, along(b, index, axis, x.rank), source), b.spec().shape)


@translates("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(b: Builder, x: Value, dim: int, index: Value, value: Any) -> Value:
    x, axis = b.with_axis(x, dim)
    value = converted(b, value, x.dtype) if isinstance(value, Value) else constant(b, value, x.dtype)
    return b.reshape(put(b, x, along(b, index, axis, x.rank), value, wraps_negative=True), b.spec().shape)


@translates("index_reduce")
def index_reduce(
    b: Builder, x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    x, axis = b.with_axis(x, dim)
    return b.reshape(combine(b, x, along(b, index, axis, x.rank), source, reduce, include_self), b.spec().shape)


@translates("index_add")
def index_add(b: Builder, x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Any:
    source = source if alpha == 1 else b.map("mul", source, constant(b, alpha, x.dtype))
    return index_reduce(b, x, dim, index, source, "add")


def advanced(x: Value, indices: Indices) -> tuple[dict[int, Value], list[int], int]:
    """The index tensors by axis, the shape they broadcast to, and the axis at which NumPy's rules put that shape."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    require(all(index.dtype not in MASKS for index in given.values()), "an index is a mask")
    are_adjacent = max(given) - min(given) == len(given) - 1
    return given, broadcast(*(index.shape for index in given.values())), min(given) if are_adjacent else 0


@translates("index.Tensor _unsafe_index.Tensor")
def index(b: Builder, x: Value, indices: Indices) -> Value:
    given, shape, place = advanced(x, indices)
    others = [axis for axis in range(x.rank) if axis not in given]
    x = b.permute(x, [*others[:place], *given, *others[place:]])
    # The indexed axes and those of the indices are made equally many.
    width, after = max(len(shape), len(given)), len(others) - place
    require(width + len(others) <= MOST_AXES, f"it has more than {MOST_AXES} axes")
    x = b.reshape(x, [*x.shape[:place], *[1] * (width - len(given)), *x.shape[place:]])
    aligned = [b.reshape(it, [*[1] * (place + width - it.rank), *it.shape, *[1] * after]) for it in given.values()]
    taken = take(b, x, dict(enumerate(aligned, place + width - len(given))), wraps_negative=True)
    return b.reshape(taken, b.spec().shape)


@translates("index_put _unsafe_index_put")
def index_put(b: Builder, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    *skipped, mask = indices
    if mask and mask.dtype in MASKS and not any(skipped) and math.prod(values.shape) == 1:
        mask = b.reshape(mask, [*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank)])
        value = b.reshape(values, [])
        return b.where(mask, b.map("add", x, value) if accumulate else value, x)
    given, shape, place = advanced(x, indices)
    others = [size for axis, size in enumerate(x.shape) if axis not in given]
    wanted = [*others[:place], *shape, *others[place:]]
    values = b.expand(b.reshape(values, values.shape[max(values.rank - len(wanted), 0) :]), wanted)
    # `x` keeps its shape, so that it can be updated in place. The indices become one list, on their first axis.
    first, count = min(given), math.prod(shape)
    values = b.reshape(values, [*others[:place], count, *others[place:]])
    order = [axis for axis in range(values.rank) if axis != place]
    values = b.permute(values, [*order[:first], place, *order[first:]])
    values = b.reshape(values, replaced([1 if at in given else size for at, size in enumerate(x.shape)], first, count))
    lists = {axis: along(b, b.expand(it, shape), first, x.rank)[first] for axis, it in given.items()}
    return put(b, x, lists, values, "add" if accumulate else "replace", wraps_negative=True)


def ranks(b: Builder, mask: Value, shape: Sequence[int]) -> Value:
    """For each element that is set, how many before it are, in one list."""
    counts = b.new([math.prod(shape)], dtype=torch.int64)
    b.add("cumsum", x=b.flatten(b.expand(mask, shape)), axis=0, y=counts)
    return b.map("max_op", b.map("sub", counts, 1, dtype=torch.int64), 0, dtype=torch.int64)


@translates("masked_scatter")
def masked_scatter(b: Builder, x: Value, mask: Value, source: Value) -> Value:
    shape = b.spec().shape
    return b.where(mask, b.reshape(gathered(b, b.flatten(source), 0, ranks(b, mask, shape)), shape), x)


@translates("masked_scatter_backward")
def masked_scatter_backward(b: Builder, dy: Value, mask: Value, shape: Sequence[int]) -> Value:
    zeros, updates = b.full([math.prod(shape)], 0, dy.dtype), b.flatten(b.where(mask, dy, 0.0, dy.dtype))
    return b.reshape(put(b, zeros, {0: ranks(b, mask, dy.shape)}, updates, "add"), shape)


@translates("flex_lib::zeros_and_scatter")
def indexing_backward(b: Builder, shape: Sequence[int], indices: Indices, dy: Value) -> Any:
    """The gradient of a tensor that a score function of `flex_attention` reads."""
    if not indices:
        return b.reshape(b.reduce("add", dy, range(dy.rank)), [])
    return index_put(b, b.full(shape, 0, dy.dtype), indices, dy, accumulate=True)
