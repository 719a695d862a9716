"""Splitting a graph between ferrodnn and PyTorch."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from ._dims import Assumptions, Dim, Sizes
from ._options import Role
from ._report import LATEST, Report
from ._scalars import move_scalars
from ._segment import Segment
from ._shapes import Spec
from ._splits import separate_pieces
from ._stages import Stage, Stages
from ._subgraph import Subgraph

aten = torch.ops.aten


def partition(
    module: fx.GraphModule, graph: fx.Graph, assumptions: Assumptions, role: Role
) -> Callable[[list[Any]], Any]:
    """A function that takes a list of the inputs and then the sizes, and empties it so that each can be freed early."""
    separate_pieces(graph)
    report = Report(kind=role.kind, name=role.name, is_cut_short=role.is_cut_short)
    specs = [node.meta["spec"] for node in graph.nodes]
    gpus = (spec.device for spec in specs if isinstance(spec, Spec) and spec.device.type == "cuda")
    device = next(gpus, torch.device("cpu"))
    move_scalars(graph, device)
    stages = Stages(graph, device, report)
    outer = _Outer(graph, stages, assumptions, role)
    outputs = _outputs(graph, stages, role)
    for stage in stages.in_order():
        for node in stage.theirs:
            outer.copy(node)
        if outputs[stage] or stage.updates:
            subgraph = Subgraph(stage.ours, _inputs(stage, stages), outputs[stage], stage.updates)
            outer.call(Segment(subgraph, assumptions, role.options, report), subgraph)
            report.subgraphs += 1
    LATEST.append(report)
    return fx.GraphModule(module, outer.finish(graph.output_node())).forward


def _inputs(stage: Stage, stages: Stages) -> list[fx.Node]:
    """The graph's own come first."""
    operands = [stages.root(operand) for node in stage.ours for operand in node.all_input_nodes]
    inputs = [it for it in dict.fromkeys([*operands, *stage.updates]) if stages.homes.get(it) is not stage]
    return sorted(inputs, key=lambda node: node.op != "placeholder")


def _outputs(graph: fx.Graph, stages: Stages, role: Role) -> dict[Stage, dict[fx.Node, bool]]:
    """For each, whether it must have the strides that PyTorch would give it."""
    results: Any = graph.output_node().args[0]
    visible = len(results) if role.visible_outputs is None else role.visible_outputs
    uses = [(result, position < visible) for position, result in enumerate(results)]
    for stage in stages.in_order():
        uses += [(operand, True) for node in stage.theirs for operand in node.all_input_nodes]
        uses += [(operand, False) for operand in _inputs(stage, stages)]
    outputs: dict[Stage, dict[fx.Node, bool]] = defaultdict(dict)
    for node, is_exact in uses:
        root = stages.root(node) if isinstance(node, fx.Node) else None
        if root in stages.homes and root.meta["spec"] is not None:
            own = outputs[stages.homes[root]]
            own[root] = own.get(root, False) or is_exact
    return outputs


class _Outer:
    """The graph of PyTorch's nodes, with one call for each segment."""

    def __init__(self, graph: fx.Graph, stages: Stages, assumptions: Assumptions, role: Role) -> None:
        self.graph, self._stages, self._assumptions, self._role = fx.Graph(), stages, assumptions, role
        self._positions = {node: at for at, node in enumerate(graph.find_nodes(op="placeholder"))}
        self._inputs = self.graph.placeholder("ferrodnn_inputs")
        self._sizes = self.graph.call_function(operator.getitem, (self._inputs, -1))
        self._copies: dict[fx.Node, Any] = {
            node: self.graph.call_function(operator.getitem, (self._inputs, at)) for node, at in self._positions.items()
        }
        self._clearing = self.graph.call_method("clear", (self._inputs,))
        self._numbers: dict[str, fx.Node] = {}
        self._conformed: dict[fx.Node, fx.Node] = {}

    def copy(self, node: fx.Node) -> fx.Node:
        args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), self._argument)
        copy = self._copies[node] = self.graph.create_node(node.op, node.target, args, kwargs, node.name)
        return copy

    def call(self, segment: Segment, subgraph: Subgraph) -> None:
        def pick(inputs: list[Any]) -> list[torch.Tensor]:
            return list(map(inputs.__getitem__, positions))

        def ferrodnn(sizes: Sizes, given: list[torch.Tensor], *computed: torch.Tensor) -> list[torch.Tensor]:
            return segment.run(sizes, (*given, *computed))

        # A small model has hundreds of inputs, and its time is the host's, so they get no statement each.
        positions = [self._positions[node] for node in subgraph.inputs if node in self._positions]
        with self.graph.inserting_before(self._clearing):
            given = self.graph.call_function(pick, (self._inputs,))
        computed = [self._copies[node] for node in subgraph.inputs[len(positions) :]]
        results = self.graph.call_function(ferrodnn, (self._sizes, given, *computed))
        for position, node in enumerate(subgraph.outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (results, position))

    def finish(self, output: fx.Node) -> fx.Graph:
        self.copy(output)
        for node in self._positions:
            if not self._copies[node].users:
                self.graph.erase_node(self._copies[node])
        return self.graph

    def _argument(self, given: Any) -> Any:
        if isinstance(given, Dim):
            if str(given) not in self._numbers:
                function = self._assumptions.function_of(given)
                self._numbers[str(given)] = self.graph.call_function(function, (self._sizes,))
            return self._numbers[str(given)]
        return self._tensor(given) if isinstance(given, fx.Node) else given

    def _tensor(self, node: fx.Node) -> Any:
        if node in self._stages.roots and node not in self._copies:
            copy = self.copy(node)
            if copy.target in (aten.view.default, aten._unsafe_view.default):
                copy.target = aten.reshape.default  # a tensor that is only saved may have any layout
        if self._role.kind == "backward" and node.op == "placeholder" and node.meta["spec"]:
            if node not in self._conformed:
                arguments = (self._copies[node], tuple(map(self._argument, node.meta["spec"].strides)))
                self._conformed[node] = self.graph.call_function(conform, arguments)
            return self._conformed[node]
        # A gradient that was not asked for is `None`.
        return self._copies.get(node)


def conform(saved: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    """A saved tensor in the layout that PyTorch's nodes were traced with."""
    if saved.stride() == strides or 0 in strides:
        return saved
    return saved.new_empty_strided(saved.shape, strides).copy_(saved)
