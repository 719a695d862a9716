"""What translations of ATen operations are written with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx
from torch.utils._pytree import tree_leaves, tree_map_only

from .._graph import Graph
from .._tensor import Tensor
from ._shapes import Spec

FLOATS = {torch.float64, torch.float32, torch.float16, torch.bfloat16}
DTYPES = FLOATS | {torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool}
FLOAT8 = {torch.float8_e4m3fn, torch.float8_e5m2}
MOST_AXES = 8


class Declined(Exception):
    """Why a node stays in PyTorch."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Value:
    """A tensor of the ferrodnn graph, with the shape and type that PyTorch knows it by."""

    tensor: Tensor
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_computed: bool = False
    """Whether a node writes it, which views and inputs are not."""
    origin: Value | None = None
    """What it is a view of, if only axes of size 1 differ."""

    @property
    def rank(self) -> int:
        return len(self.shape)


Operand = Value | float
T = TypeVar("T", bound=Operand)


def nested(shape: Sequence[int], order: Iterable[int]) -> list[int]:
    """Strides without gaps, for an order of the axes from outermost in."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(list(order)):
        strides[axis], step = step, step * shape[axis]
    return strides


def channels_last(shape: Sequence[int]) -> list[int]:
    return nested(shape, [0, *range(2, len(shape)), 1])


def significant(shape: Sequence[int]) -> list[int]:
    """The axes whose size is not 1."""
    return [axis for axis, size in enumerate(shape) if size != 1]


def broadcast(*shapes: Sequence[int]) -> list[int]:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes))
    return [next((size for size in sizes if size != 1), 1) for sizes in columns]


def replaced(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [*shape[:axis], size, *shape[axis + 1 :]]


class Builder:
    """A ferrodnn graph under construction."""

    def __init__(self) -> None:
        self.graph = Graph("float")
        self.specs: list[Spec | None] = []
        """What PyTorch would give for the node that is being translated. An unused result may be `None`."""
        self.wide = torch.float32
        """The type of that node's intermediates."""
        self.operation = ""
        self.stand_ins: dict[Tensor, Tensor] = {}
        """For an input, the one that reads its memory as another type."""
        self._name, self._compute_type = "", torch.float32
        self._unread: set[Tensor] = set()
        """What that node has written and not read, whose type can therefore still change."""

    def begin(self, node: fx.Node, specs: list[Spec | None], operands: Iterable[Value]) -> None:
        self.specs, self.operation, self._name, self._unread = specs, str(node.target), node.name, set()
        self.compute_in(*(operand.dtype for operand in operands))

    def compute_in(self, *dtypes: torch.dtype) -> None:
        """Sets the types that the node works in, from those of its operands."""
        results = [spec.dtype for spec in self.specs if spec]
        self._compute_type = torch.float64 if torch.float64 in (*results, *dtypes) else torch.float32
        self.wide = self._compute_type if any(dtype.is_floating_point for dtype in results) else torch.int64

    def finish(self, value: Value, spec: Spec) -> Value:
        """A result of the node, in the shape and type that PyTorch gives it."""
        value = self.expand(value, spec.shape) if value.shape != spec.shape else value
        # A store saturates where PyTorch wraps around.
        wraps = not spec.dtype.is_floating_point and spec.dtype != torch.bool
        if value.dtype != spec.dtype and value.tensor in self._unread and not wraps:
            value.tensor.data_type = spec.dtype
            return Value(value.tensor, value.shape, spec.dtype, True)
        return self.cast(value, spec.dtype)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        if x.dtype == dtype:
            return x
        result = self.new(x.shape, dtype=dtype)
        self.add("cast", x=x, y=result)
        return result

    @property
    def device(self) -> torch.device:
        return next(spec.device for spec in self.specs if spec)

    def spec(self, position: int = 0) -> Spec:
        spec = self.specs[position]
        assert spec is not None
        return spec

    def input(self, name: str, spec: Spec, **properties: Any) -> Value:
        tensor = self.graph.tensor(spec.shape or [1], spec.strides or [1], spec.dtype, name=name, **properties)
        return Value(tensor, spec.shape, spec.dtype)

    def nibbles(self, x: Value, shape: Sequence[int]) -> Value:
        """A contiguous input of bytes, which nothing else reads, as int4."""
        if x.tensor not in self.stand_ins:
            self.stand_ins[x.tensor] = self.graph.tensor(shape, data_type="int4", name=x.tensor.name)
        return Value(self.stand_ins[x.tensor], tuple(shape), torch.int8)

    def new(self, shape: Sequence[int], strides: Sequence[int] = (), dtype: torch.dtype | None = None) -> Value:
        """A virtual tensor for a node to write."""
        dtype = dtype or self.wide
        tensor = self.graph.tensor(shape or [1], strides, dtype, name=self._name, is_virtual=True)
        self._unread.add(tensor)
        return Value(tensor, tuple(shape), dtype, True)

    def add(self, operation: str, **fields: Any) -> None:
        ports = tree_map_only(Value, lambda value: value.tensor, fields)
        written = getattr(self.graph, operation)(**ports, name=self._name, compute_data_type=self._compute_type)
        self._unread -= {it for it in tree_leaves(ports) if isinstance(it, Tensor)} - set(
            written if isinstance(written, tuple) else [written]
        )

    def constant(self, number: float, dtype: torch.dtype) -> Value:
        return Value(self.graph.tensor([1], [1], dtype, value=number), (), dtype)

    def map(self, mode: str, *operands: Operand, dtype: torch.dtype | None = None, **attributes: Any) -> Value:
        """One of the modes of `pointwise`."""
        result = self._broadcast_of(operands, dtype)
        self.add("pointwise", mode=mode, **dict(zip(["in_0", "in_1", "in_2"], operands)), out_0=result, **attributes)
        return result

    def apply(self, mode: str, *operands: Operand, dtype: torch.dtype | None = None) -> Value:
        """One of the modes of `elementwise`."""
        result = self._broadcast_of(operands, dtype)
        self.add("elementwise", mode=mode, **dict(zip("abc", operands)), y=result)
        return result

    def _broadcast_of(self, operands: Sequence[Operand], dtype: torch.dtype | None) -> Value:
        return self.new(broadcast((), *(it.shape for it in operands if isinstance(it, Value))), dtype=dtype)

    def positions(self, count: int, axis: int = 0, rank: int = 1, start: int = 0, step: int = 1) -> Value:
        """`count` integers along one axis."""
        result = self.new([count], dtype=torch.int64)
        self.add("arange", start=start, step=step, y=result)
        return self.reshape(result, replaced([1] * rank, axis, count))

    def full(self, shape: Sequence[int], number: float, dtype: torch.dtype) -> Value:
        return self.expand(self.constant(number, dtype), shape)

    def compare(self, mode: str, x: Operand, other: Operand) -> Value:
        return self.map(f"cmp_{mode}", x, other, dtype=torch.bool)

    def where(self, condition: Value, chosen: Operand, otherwise: Operand, dtype: torch.dtype | None = None) -> Value:
        return self.map("binary_select", chosen, otherwise, condition, dtype=dtype)

    def scaled(self, x: T, factor: float) -> T | Value:
        if factor == 1:
            return x
        return self.map("mul", x, factor)

    def expand(self, x: Operand, shape: Sequence[int]) -> Value:
        if isinstance(x, Value) and x.shape == tuple(shape):
            return x
        # One value for each channel of an image, as in the gradient of its mean, goes on to meet convolutions.
        is_per_channel = isinstance(x, Value) and len(x.shape) == len(shape) >= 4 and set(x.shape[2:]) == {1}
        result = self.new(
            shape, channels_last(shape) if is_per_channel else (), x.dtype if isinstance(x, Value) else None
        )
        self.add("pointwise", mode="identity", in_0=x, out_0=result)
        return result

    def reduce(self, mode: str, x: Value, axes: Iterable[int]) -> Value:
        """The reduced axes stay, with size 1."""
        reduced = {axis % max(len(x.shape), 1) for axis in axes}
        result = self.new([1 if axis in reduced else size for axis, size in enumerate(x.shape)])
        self.add("reduction", mode=mode, x=x, y=result)
        return result

    def view(self, x: Value, result_shape: Sequence[int], origin: Value | None = None, **steps: Any) -> Value:
        self._unread.discard(x.tensor)
        tensor = self.graph.view(x.tensor, **steps, name=self._name)
        return Value(tensor, tuple(result_shape), x.dtype, origin=origin)

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == list(range(x.rank)):
            return x
        return self.view(x, [x.shape[axis] for axis in order], permutation=list(order))

    def narrow(self, x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
        if count == x.shape[axis]:
            return x
        starts, steps = replaced([0] * x.rank, axis, start), replaced([1] * x.rank, axis, step)
        stops = replaced(x.shape, axis, start + (count - 1) * step + 1)
        return self.view(x, replaced(x.shape, axis, count), start=starts, stop=stops, step=steps)

    def with_axis(self, x: Value, dim: int) -> tuple[Value, int]:
        """The tensor with at least one axis, and PyTorch's `dim` counted from its front."""
        return (x, dim % x.rank) if x.shape else (self.reshape(x, [1]), 0)

    def flatten(self, x: Value) -> Value:
        return self.reshape(x, [math.prod(x.shape)])

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x
        x = x.origin or x
        if x.shape == tuple(shape):
            return x
        is_alike = [x.shape[axis] for axis in significant(x.shape)] == [shape[axis] for axis in significant(shape)]
        return self.view(x, shape, x if is_alike else None, shape=shape or [1])
