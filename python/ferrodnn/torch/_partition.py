"""Splitting a graph between ferrodnn and PyTorch.

Work goes in stages: in each, PyTorch runs all of its nodes that are ready, and then ferrodnn all of its own as one
graph. Views belong to neither side: each repeats those that it needs.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import HigherOrderOperator

from .._native import Error
from ._aten import check, is_view
from ._builder import Declined
from ._flops import flops
from ._options import Options
from ._report import LATEST, Report
from ._segment import Segment
from ._shapes import Spec
from ._splits import separate_pieces
from ._weights import Weights

aten = torch.ops.aten


class Role(NamedTuple):
    """What a graph is for."""

    kind: str
    visible_outputs: int | None = None
    """How many outputs the user may see. The others are saved for the backward graph, in any layout."""
    options: Options = Options()
    name: str = ""
    is_cut_short: bool = False


def partition(module: fx.GraphModule, graph: fx.Graph, role: Role) -> Callable[[list[Any]], Any]:
    """A function that takes a list of the inputs, and empties it so that each can be freed after its last use."""
    separate_pieces(graph)
    split = _Split(graph, role)
    LATEST.append(split.report)
    return fx.GraphModule(module, _Outer(split, role).graph).forward


class _Split:
    """Which nodes are ferrodnn's, and the stage of each."""

    def __init__(self, graph: fx.Graph, role: Role) -> None:
        self.report = Report(kind=role.kind, name=role.name, is_cut_short=role.is_cut_short)
        self.placeholders, self.output = graph.find_nodes(op="placeholder"), graph.output_node()
        self.roots: dict[fx.Node, fx.Node] = {}
        """For a view, the nearest node before it that is none."""
        self.homes: dict[fx.Node, Segment] = {}
        self.stages: dict[int, tuple[list[fx.Node], Segment]] = defaultdict(lambda: ([], Segment(self.report)))
        specs = [node.meta["spec"] for node in self.placeholders]
        gpus = [spec.device for spec in specs if isinstance(spec, Spec) and spec.device.type != "cpu"]
        self._device = gpus[0] if gpus else torch.device("cpu")
        self._assign(graph)
        self._connect(role)

    def root(self, node: fx.Node) -> fx.Node:
        return self.roots.get(node, node)

    def _assign(self, graph: fx.Graph) -> None:
        stages, last_impure = dict.fromkeys(self.placeholders, 0), 0
        for node in graph.nodes:
            if node.op in ("placeholder", "output") or (node.target is operator.getitem and not node.users):
                continue
            operands = [self.root(operand) for operand in node.all_input_nodes]
            is_ours = self._is_ours(node)
            if is_ours and is_view(node):
                self.roots[node] = operands[0]
            elif is_ours:
                stages[node] = max((stages[operand] for operand in operands), default=0)
                self.homes[node] = self.stages[stages[node]][1]
                self.homes[node].nodes.append(node)
                self.report.nodes += node.target is not operator.getitem
                self.report.flops += flops(node) or 0
            else:
                stages[node] = max((stages[operand] + (operand in self.homes) for operand in operands), default=0)
                # Random numbers are drawn, and effects happen, in their original order.
                if node.op == "call_function" and (node.is_impure() or isinstance(node.target, HigherOrderOperator)):
                    stages[node] = last_impure = max(stages[node], last_impure)
                self.stages[stages[node]][0].append(node)

    def _is_ours(self, node: fx.Node) -> bool:
        if node.op != "call_function" or node.target is aten.empty_strided.default:
            return False
        if node.target is operator.getitem:
            return node.all_input_nodes[0] in self.homes
        try:
            check(node, self._device)
        except (Declined, Error) as reason:
            self.report._leave(node, str(reason))
            return False
        return True

    def _connect(self, role: Role) -> None:
        """Finds the inputs and outputs of each segment."""
        results: Any = self.output.args[0]
        uses = [(it, True) for nodes, _ in self.stages.values() for node in nodes for it in node.all_input_nodes]
        for position, result in enumerate(results):
            uses.append((result, role.visible_outputs is None or position < role.visible_outputs))
        for _, segment in self.stages.values():
            operands = dict.fromkeys(self.root(operand) for node in segment.nodes for operand in node.all_input_nodes)
            segment.inputs = [operand for operand in operands if self.homes.get(operand) is not segment]
            # Only the CPU packs weights, and only those of products.
            if role.options.freezes and self._device.type == "cpu":
                segment.weights = Weights(
                    [at for at, it in enumerate(segment.inputs) if len(it.meta["spec"].shape) > 1]
                )
            uses += [(operand, False) for operand in segment.inputs]
        for node, is_exact in uses:
            root = self.root(node) if isinstance(node, fx.Node) else None
            if root in self.homes and root.meta["spec"] is not None:
                outputs = self.homes[root].outputs
                outputs[root] = outputs.get(root, False) or is_exact
        self.report.subgraphs = sum(bool(segment.outputs) for _, segment in self.stages.values())


class _Outer:
    """The graph of PyTorch's nodes, with one call for each segment."""

    def __init__(self, split: _Split, role: Role) -> None:
        self.graph, self._split, self._role = fx.Graph(), split, role
        self.graph.set_codegen(fx.graph._BoxedCodeGen())
        self._copies: dict[fx.Node, Any] = {node: self.graph.node_copy(node) for node in split.placeholders}
        self._conformed: dict[fx.Node, fx.Node] = {}
        for _, (nodes, segment) in sorted(split.stages.items()):
            for node in nodes:
                self._copies[node] = self.graph.node_copy(node, self._for_pytorch)
            if segment.outputs:
                self._call(segment)
        self.graph.node_copy(split.output, self._for_pytorch)

    def _call(self, segment: Segment) -> None:
        def ferrodnn(*tensors: torch.Tensor) -> list[torch.Tensor]:
            return segment.run(*tensors)

        results = self.graph.call_function(ferrodnn, tuple(self._copies[node] for node in segment.inputs))
        for position, node in enumerate(segment.outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (results, position))

    def _for_pytorch(self, node: fx.Node) -> Any:
        if node in self._split.roots and node not in self._copies:
            self._copies[node] = copy = self.graph.node_copy(node, self._for_pytorch)
            if copy.target in (aten.view.default, aten._unsafe_view.default):
                copy.target = aten.reshape.default  # a tensor that is only saved may have any layout
        if self._role.kind == "backward" and node.op == "placeholder" and node.meta["spec"]:
            if node not in self._conformed:
                arguments = (self._copies[node], node.meta["spec"].strides)
                self._conformed[node] = self.graph.call_function(conform, arguments)
            return self._conformed[node]
        # A gradient that was not asked for is `None`.
        return self._copies.get(node)


def conform(saved: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    """A saved tensor in the layout that PyTorch's nodes were traced with."""
    if saved.stride() == strides or 0 in strides:
        return saved
    return saved.new_empty_strided(saved.shape, strides).copy_(saved)
