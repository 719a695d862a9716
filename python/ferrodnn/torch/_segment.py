"""Nodes that run as one ferrodnn graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import fx

from .._graph import Graph
from .._native import InvalidError
from ._aten import translate
from ._builder import Builder, Value, nested, significant
from ._cache import Recent
from ._report import Report
from ._shapes import Spec
from ._weights import Stamp, Weights

MOST_LAYOUTS = 4
ALIGNMENT = 16


@dataclass
class Segment:
    """A callable from the tensors of `inputs` to those of `outputs`. It plans for the layouts that it is given."""

    report: Report
    nodes: list[fx.Node] = field(default_factory=list)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: dict[fx.Node, bool] = field(default_factory=dict)
    """For each, whether it must have the strides that PyTorch would give it."""
    weights: Weights = field(default_factory=Weights)
    _plans: Recent[Runner] = field(default_factory=lambda: Recent(MOST_LAYOUTS))

    def run(self, *given: torch.Tensor) -> list[torch.Tensor]:
        tensors = [_materialized(it) for it in given] if any(map(_is_lazy, given)) else given
        while True:
            stamps = self.weights.stamps(tensors)
            addresses = [0 if at in stamps else tensor.data_ptr() for at, tensor in enumerate(tensors)]
            misaligned = tuple((at, address % ALIGNMENT) for at, address in enumerate(addresses) if address % ALIGNMENT)
            # Another instance of the model may come with other weights.
            key = (*map(torch.Tensor.stride, tensors), tuple((at, id(tensors[at])) for at in stamps), misaligned)
            runner = self._plans.get(key, partial(Runner, self, tensors, addresses, stamps))
            if not stamps or runner.is_current(tensors, stamps):
                return runner(addresses)
            self._plans.forget(key)


class Runner:
    """A segment's plan for one layout of its inputs."""

    def __init__(
        self, segment: Segment, tensors: Sequence[torch.Tensor], addresses: Sequence[int], stamps: Mapping[int, Stamp]
    ) -> None:
        builder, self._device = Builder(), next(iter(segment.outputs)).meta["spec"].device
        values: dict[fx.Node, Any] = {}
        for node, tensor, address in zip(segment.inputs, tensors, addresses):
            spec = node.meta["spec"]._replace(strides=tensor.stride())
            if (tensor.shape, tensor.dtype, tensor.device) != (spec.shape, spec.dtype, spec.device):
                raise InvalidError(f"{node.target} gave a tensor other than the {spec} that it was traced with")
            values[node] = builder.input(node.name, spec, alignment=math.gcd(address, ALIGNMENT))
        operands = [value.tensor for value in values.values()]

        def value_of(node: fx.Node) -> Any:
            if node not in values:
                values[node] = translate(builder, node, value_of)
            return values[node]

        for node in segment.nodes:
            value_of(node)
        results = [_export(builder, values[node], node, is_exact) for node, is_exact in segment.outputs.items()]

        self._weights, self._stamps = segment.weights, stamps
        segment.report.unfrozen = max(segment.report.unfrozen, segment.weights.unwatched)
        used = set(builder.graph.tensors)
        constants = {operands[at]: stamp.elements(tensors[at]) for at, stamp in stamps.items() if operands[at] in used}
        plan = builder.graph.build(self._device, constants=constants)
        self.plan, self._workspace_size = plan, plan.workspace_size
        positions = {tensor: at for at, tensor in enumerate(operands + [result.tensor for result in results])}
        self._order = [positions[tensor] for tensor in plan._tensors]
        resolved = Graph._of(plan._native.graph())
        self._outputs: list[Spec] = []
        for (node, is_exact), result in zip(segment.outputs.items(), results):
            spec, strides = node.meta["spec"], resolved._tensor(result.tensor._number).strides
            self._outputs.append(spec if is_exact else _with_strides_of(spec, result.shape, strides))

    def is_current(self, tensors: Sequence[torch.Tensor], stamps: Mapping[int, Stamp]) -> bool:
        """Whether the plan's constants are still the weights."""
        touched = [] if stamps == self._stamps else [at for at in stamps if stamps[at] != self._stamps[at]]
        packed = ((port, at) for port, at in enumerate(self._order if touched else ()) if at in touched)
        changed = [at for port, at in packed if not self.plan._native.holds(port, stamps[at].elements(tensors[at]))]
        self._weights.record(touched, changed)
        if not changed:
            self._stamps = stamps
        return not changed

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


def _is_lazy(tensor: torch.Tensor) -> bool:
    """Whether a flag, and not its memory, says that the tensor is negated or zero."""
    return tensor.is_neg() or tensor._is_zerotensor()


def _materialized(tensor: torch.Tensor) -> torch.Tensor:
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_neg()
