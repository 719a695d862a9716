"""Nodes that run as one ferrodnn graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from .._graph import Graph
from .._native import InvalidError
from ._aten import translate
from ._builder import Builder, Value, nested, significant
from ._cache import Recent
from ._shapes import Spec

MOST_LAYOUTS = 4
ALIGNMENT = 16


@dataclass
class Segment:
    """A callable from the tensors of `inputs` to those of `outputs`. It plans for the layouts that it is given."""

    nodes: list[fx.Node] = field(default_factory=list)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: dict[fx.Node, bool] = field(default_factory=dict)
    """For each, whether it must have the strides that PyTorch would give it."""
    frozen: Collection[int] = ()
    """The positions of the inputs that are packed once."""
    _plans: Recent[Runner] = field(default_factory=lambda: Recent(MOST_LAYOUTS))

    def run(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        addresses = [tensor.data_ptr() for tensor in tensors]
        # Another instance of the model may come with other weights.
        weights = tuple(addresses[position] for position in self.frozen)
        misaligned = tuple((at, address % ALIGNMENT) for at, address in enumerate(addresses) if address % ALIGNMENT)
        key = (*map(torch.Tensor.stride, tensors), weights, misaligned)
        return self._plans.get(key, lambda: Runner(self, tensors))(addresses)


class Runner:
    """A segment's plan for one layout of its inputs."""

    def __init__(self, segment: Segment, tensors: Sequence[torch.Tensor]) -> None:
        builder, self._device = Builder(), next(iter(segment.outputs)).meta["spec"].device
        values: dict[fx.Node, Any] = {}
        for node, tensor in zip(segment.inputs, tensors):
            alignment = math.gcd(tensor.data_ptr(), ALIGNMENT)
            spec = node.meta["spec"]._replace(strides=tensor.stride())
            if (tensor.shape, tensor.dtype, tensor.device) != (spec.shape, spec.dtype, spec.device):
                raise InvalidError(f"{node.target} gave a tensor other than the {spec} that it was traced with")
            values[node] = builder.input(node.name, spec, alignment=alignment)
        operands = [value.tensor for value in values.values()]

        def value_of(node: fx.Node) -> Any:
            if node not in values:
                values[node] = translate(builder, node, value_of)
            return values[node]

        for node in segment.nodes:
            value_of(node)
        results = [_export(builder, values[node], node, is_exact) for node, is_exact in segment.outputs.items()]

        # Holding the frozen weights keeps other tensors from getting their addresses.
        self._weights = [tensors[position] for position in segment.frozen]
        constants = {operands[position]: _on_the_host(tensors[position]) for position in segment.frozen}
        used = set(builder.graph.tensors)
        plan = builder.graph.build(self._device, constants={it: constants[it] for it in constants if it in used})
        self.plan, self._workspace_size = plan, plan.workspace_size
        positions = {tensor: at for at, tensor in enumerate(operands + [result.tensor for result in results])}
        self._order = [positions[tensor] for tensor in plan._tensors]
        resolved = Graph._of(plan._native.graph())
        self._outputs: list[Spec] = []
        for (node, is_exact), result in zip(segment.outputs.items(), results):
            spec, strides = node.meta["spec"], resolved._tensor(result.tensor._number).strides
            self._outputs.append(spec if is_exact else _with_strides_of(spec, result.shape, strides))

    def __call__(self, addresses: list[int]) -> list[torch.Tensor]:
        outputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype, device in self._outputs
        ]
        addresses += [output.data_ptr() for output in outputs]
        in_order = [addresses[position] for position in self._order]
        if self._device.type == "cpu":
            self.plan._native.execute_addresses(in_order, 0, 0)
        else:
            workspace = torch.empty(self._workspace_size, dtype=torch.uint8, device=self._device)
            stream = torch.cuda.current_stream(self._device).cuda_stream
            self.plan._native.execute_addresses(in_order, workspace.data_ptr(), stream)
        return outputs


def _export(builder: Builder, value: Value, node: fx.Node, is_exact: bool) -> Value:
    """Makes an output of the value, or of a copy if no node writes it or it is one already."""
    spec, value = node.meta["spec"], value.origin or value
    if not (value.is_computed and value.tensor.is_virtual):
        builder.begin(node, [spec], [value])
        value = builder.map("identity", value, dtype=value.dtype)
    if is_exact and value.shape:
        own = spec._replace(shape=value.shape)
        value.tensor.strides = _with_strides_of(own, spec.shape, spec.strides).strides
    builder.graph.output(value.tensor)
    return value


def _with_strides_of(spec: Spec, shape: Sequence[int], strides: Sequence[int]) -> Spec:
    """The layout of another shape, from which that of `spec` differs only in axes of size 1."""
    own = nested(spec.shape, range(len(spec.shape)))
    if tuple(shape) == spec.shape:
        return spec._replace(strides=tuple(strides[: len(own)]))
    for axis, other in zip(significant(spec.shape), significant(shape)):
        own[axis] = strides[other]
    return spec._replace(strides=tuple(own))


def _on_the_host(tensor: torch.Tensor) -> torch.Tensor:
    storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().cpu())
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
