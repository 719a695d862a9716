"""Runs a subgraph on PyTorch's tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch

from .. import _native
from .._cache import Recent
from .._handle import handle_for
from .._native import InvalidError
from ._builder import nested
from ._dims import Assumptions, Sizes, value_of
from ._options import Options
from ._report import Report
from ._subgraph import Subgraph, strides_like
from ._weights import Frozen, Weights, span_of

MOST_LAYOUTS = 4
MOST_SIZES = 128
ALIGNMENT = 16

Strides = tuple[int, ...]


class Planned(NamedTuple):
    """A plan for any sizes, with one layout of each input and one content of each weight."""

    native: _native.Plan
    frozen: Frozen
    order: list[int]
    """For each of its ports, the position of the address among the inputs and then the outputs."""
    sizes: list[tuple[str, int]]
    """The name and the position of each size that it takes."""
    outputs: list[int]
    """Their ports."""


class Bound(NamedTuple):
    """A plan for one set of sizes."""

    native: _native.Plan
    planned: Planned
    workspace_size: int
    outputs: list[tuple[Sequence[int], Strides, torch.dtype]]


class Segment:
    """It plans for the layouts that it is given, and then binds that plan to each new set of sizes."""

    def __init__(self, subgraph: Subgraph, assumptions: Assumptions, options: Options, report: Report) -> None:
        self._subgraph, self._assumptions, self._options, self._report = subgraph, assumptions, options, report
        self._device = subgraph.device
        self._specs = [node.meta["spec"] for node in subgraph.inputs]
        results = [(node.meta["spec"], own) for node, own in zip(subgraph.outputs, subgraph.results)]
        self._traced_inputs = assumptions.function_of([spec[:2] for spec in self._specs])
        self._traced_outputs = assumptions.function_of([(*spec[:2], own.shape) for spec, own in results])
        # Only the CPU packs weights, and only those of products.
        packs = options.freezes and self._device.type == "cpu"
        matrices = [at for at, spec in enumerate(self._specs) if len(spec.shape) > 1 and at not in subgraph.updates]
        self._weights = Weights(matrices if packs else [])
        # Dynamo's guards keep the strides and flags of a graph's inputs as they were. A backward graph has none.
        is_guarded = report.kind != "backward"
        self._unguarded = [at for at, it in enumerate(subgraph.inputs) if not (is_guarded and it.op == "placeholder")]
        self._has_lazy_inputs: bool | None = None
        self._are_guarded_usual = False
        self._plans, self._bound = Recent[Planned](MOST_LAYOUTS), Recent[Bound](MOST_SIZES)

    def run(self, sizes: Sizes, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if self._has_lazy_inputs is None:
            self._has_lazy_inputs = _are_lazy(tensors)
        unguarded = tensors if self._has_lazy_inputs else list(map(tensors.__getitem__, self._unguarded))
        if _are_lazy(unguarded):
            return self._run_materialized(sizes, tensors)
        frozen = self._weights.frozen(tensors)
        addresses = frozen.addresses_of(tensors)
        is_aligned = math.gcd(ALIGNMENT, *addresses) == ALIGNMENT
        alignments = () if is_aligned else tuple(math.gcd(address, ALIGNMENT) for address in addresses)
        key = (sizes, frozen, alignments, *map(torch.Tensor.stride, unguarded))
        bound, device = self._bound.get(key, partial(self._bind, sizes, tensors, frozen, alignments)), self._device

        outputs = [
            torch.empty_strided(shape, strides, dtype=own, device=device) for shape, strides, own in bound.outputs
        ]
        addresses += map(torch.Tensor.data_ptr, outputs)
        in_order = list(map(addresses.__getitem__, bound.planned.order))
        if device.type == "cpu":
            bound.native.execute_addresses(in_order, 0, 0)
        else:
            workspace = torch.empty(bound.workspace_size, dtype=torch.uint8, device=device)
            stream = torch._C._cuda_getCurrentRawStream(device.index)
            bound.native.execute_addresses(in_order, workspace.data_ptr(), stream)
        return outputs

    def _run_materialized(self, sizes: Sizes, lazy: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        zeros = (torch.zeros(it.shape, dtype=it.dtype, device=it.device) if it._is_zerotensor() else it for it in lazy)
        tensors = [tensor.resolve_neg() for tensor in zeros]
        outputs = self.run(sizes, tensors)
        for at in self._subgraph.updates:
            lazy[at].copy_(tensors[at])
        return outputs

    def _bind(self, sizes: Sizes, tensors: Sequence[torch.Tensor], frozen: Frozen, alignments: Strides) -> Bound:
        # Once the guarded inputs have been seen as they were traced, new sizes need not look at them.
        examined = self._unguarded if self._are_guarded_usual else range(len(tensors))
        unusual = {at: self._strides(at, tensors[at]) for at in self._unlike(sizes, tensors, examined)}
        self._are_guarded_usual = not self._has_lazy_inputs and unusual.keys() <= set(self._unguarded)
        key = (frozen, alignments, str(unusual))
        planned = self._plans.get(key, partial(self._plan, tensors, frozen, alignments, unusual))
        if frozen.replaces is not None:
            self._plans.forget(lambda it: it.frozen is frozen.replaces)
            self._bound.forget(lambda it: it.planned.frozen is frozen.replaces)
            frozen.replaces = None
        native = planned.native
        native = native.resized({name: sizes[at] for name, at in planned.sizes}) if planned.sizes else native
        outputs = [
            (shape, strides if is_exact else strides_like(shape, own_shape, own_strides), node.meta["spec"].dtype)
            for (node, is_exact), (shape, strides, own_shape), own_strides in zip(
                self._subgraph.outputs.items(), self._traced_outputs(sizes), native.strides(planned.outputs)
            )
        ]
        return Bound(native, planned, native.workspace_size(), outputs)

    def _unlike(self, sizes: Sizes, tensors: Sequence[torch.Tensor], positions: Sequence[int]) -> Iterator[int]:
        """Those of these inputs that have other strides than they were traced with."""
        traced = self._traced_inputs(sizes) if positions else ()
        for at in positions:
            tensor, spec, (shape, strides) = tensors[at], self._specs[at], traced[at]
            if (tensor.shape, tensor.dtype, tensor.device) != (shape, spec.dtype, spec.device):
                source = self._subgraph.inputs[at].target
                raise InvalidError(f"{source} gave a tensor other than the {spec} that it was traced with")
            if tensor.stride() != strides:
                yield at

    def _strides(self, at: int, tensor: torch.Tensor) -> Sequence[int]:
        """A tensor's strides, as formulas of the sizes if it has no gaps."""
        shape, strides = tensor.shape, tensor.stride()
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])

        def dense(shape: Sequence[int]) -> list[int]:
            repeated = [size if stride else 1 for size, stride in zip(shape, strides)]
            return [own if stride else 0 for own, stride in zip(nested(repeated, order), strides)]

        is_dense = all(own == stride or size == 1 for own, stride, size in zip(dense(shape), strides, shape))
        return dense(self._specs[at].shape) if is_dense else strides

    def _plan(
        self, tensors: Sequence[torch.Tensor], frozen: Frozen, alignments: Strides, unusual: dict[int, Sequence[int]]
    ) -> Planned:
        subgraph, graph = self._subgraph, self._subgraph.graph
        for at, (operand, spec) in enumerate(zip(subgraph.operands, self._specs)):
            for tensor in filter(None, [operand, subgraph.updates.get(at)]):
                tensor.strides = tuple(unusual.get(at, spec.strides)) or (1,)
                tensor.alignment = alignments[at] if alignments else ALIGNMENT
        used = set(graph.tensors)
        operands = [subgraph.stand_ins.get(it, it) for it in subgraph.operands]
        read = {at: operand._number for at, operand in enumerate(operands) if operand in used}
        inputs = {number: tensors[at] for at, number in read.items()}
        # The graph is tuned at its typical sizes, which later inputs need not have.
        is_first = all(it.shape == tuple(map(value_of, spec.shape)) for it, spec in zip(tensors, self._specs))
        choices = {
            "engine": None,
            "deselect": [],
            "max_workspace": None,
            "knobs": dict(self._options.knobs),
            "in_place": [(read[at], result._number) for at, result in subgraph.updates.items() if at in read],
            "unchanging": [(read[at], digest) for at, digest in frozen.digests.items() if at in read],
            "tune_on": (lambda number: _bytes_of(inputs[number])) if self._options.tunes and is_first else None,
        }
        native = handle_for(self._device)._native.build(graph._native, choices, [])
        self._report.unfrozen = max(self._report.unfrozen, frozen.unwatched)

        results = [result.tensor._number for result in subgraph.results]
        positions = {number: at for at, number in [*read.items(), *enumerate(results, len(tensors))]}
        positions |= {result._number: at for at, result in subgraph.updates.items()}
        ports = {number: port for port, (number, _) in enumerate(native.ports())}
        sizes = [(name, self._assumptions.names.index(name)) for name in graph.sizes]
        return Planned(native, frozen, [positions[it] for it in ports], sizes, [ports[it] for it in results])


def _are_lazy(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether a flag of one, and not its memory, says that it is negated or zero."""
    return any(map(torch.Tensor.is_neg, tensors)) or any(map(torch.Tensor._is_zerotensor, tensors))


def _bytes_of(tensor: torch.Tensor) -> bytes:
    """From its first element to its last."""
    return tensor.detach().as_strided([span_of(tensor)], [1]).to("cpu", copy=True).view(torch.uint8).numpy().tobytes()
