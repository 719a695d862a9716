"""Nodes as one ferrodnn graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx

from .._tensor import Tensor
from ._aten import translate
from ._builder import Builder, Value, nested, significant
from ._shapes import Spec


class Subgraph:
    """The translation of some nodes, which serves any sizes and any layouts of its inputs.

    Args:
        outputs: For each, whether it must have the strides that PyTorch would give it.
        updates: The inputs that are overwritten, each with its new value.
    """

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        inputs: Sequence[fx.Node],
        outputs: Mapping[fx.Node, bool],
        updates: Mapping[fx.Node, fx.Node],
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.device = next(iter([*outputs, *updates])).meta["spec"].device
        self._builder = builder = Builder()
        self.graph = builder.graph
        self._values: dict[fx.Node, Any] = {node: self._input(node) for node in inputs}
        self.operands: list[Tensor] = [self._values[node].tensor for node in inputs]
        for node in nodes:
            self._value_of(node)
        self.stand_ins = builder.stand_ins
        positions = {node: position for position, node in enumerate(inputs)}
        self.updates = {positions[old]: self._export(new, keeps_axes=True).tensor for old, new in updates.items()}
        """By the position of an input, the output that is written over it."""
        self.results = [self._export(node) for node in outputs]
        for (node, is_exact), result in zip(outputs.items(), self.results):
            spec = node.meta["spec"]
            if is_exact and result.shape:
                result.tensor.strides = strides_like(result.shape, spec.shape, spec.strides)

    def _input(self, node: fx.Node) -> Value:
        spec: Spec = node.meta["spec"]
        return self._builder.input(node.name, spec, is_runtime_scalar=spec.device != self.device)

    def _value_of(self, node: fx.Node) -> Any:
        if node not in self._values:
            self._values[node] = translate(self._builder, node, self._value_of)
        return self._values[node]

    def _export(self, node: fx.Node, keeps_axes: bool = False) -> Value:
        """Makes an output of the value, or of a copy if no node writes it or it is one already."""
        value: Value = self._value_of(node)
        value = value if keeps_axes else value.origin or value
        if not (value.is_computed and value.tensor.is_virtual):
            self._builder.begin(node, [node.meta["spec"]], [value])
            copy = self._builder.new(value.shape, dtype=value.dtype)
            self._builder.add("pointwise", mode="identity", in_0=value, out_0=copy)
            value = copy
        self.graph.output(value.tensor)
        return value


def strides_like(shape: Sequence[int], other: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The layout of another shape, from which this one differs only in axes of size 1."""
    if tuple(shape) == tuple(other):
        return tuple(strides[: len(shape)])
    own = nested(shape, range(len(shape)))
    for axis, same in zip(significant(shape), significant(other)):
        own[axis] = strides[same]
    return tuple(own)
