"""Which nodes are ferrodnn's, and when each runs.

Work goes in stages: in each, PyTorch runs some nodes, and then ferrodnn one graph. Nodes keep their order but for this: one
of PyTorch's moves to just before or after the graph that it stands in, and so cuts that only if both sides need it.
Views belong to neither side: each repeats those that it needs.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator

from .._native import Error
from ._aten import check, is_view
from ._builder import Declined
from ._dims import value_of
from ._flops import flops
from ._folding import converted_once, reordered_once
from ._report import Report
from ._shapes import Spec

aten = torch.ops.aten

COLLECTIVES = {"_c10d_functional", "c10d_functional", "_dtensor", "c10d", "fsdp"}
LEAST_ALLOWANCE = 1 << 20


@dataclass(eq=False)
class Stage:
    theirs: list[fx.Node] = field(default_factory=list)
    ours: list[fx.Node] = field(default_factory=list)
    updates: dict[fx.Node, fx.Node] = field(default_factory=dict)
    """The inputs of the whole graph that ours overwrite, each with its new value."""
    early_bytes: int = 0
    """Of the results of theirs that were moved ahead of some of ours."""
    allowance: int = LEAST_ALLOWANCE
    """How many such bytes there may be: as many as the largest of our tensors has."""


class Stages:
    def __init__(self, graph: fx.Graph, device: torch.device, report: Report) -> None:
        self.roots: dict[fx.Node, fx.Node] = {}
        """For a view, the nearest node before it that is none."""
        self.homes: dict[fx.Node, Stage] = {}
        """For each of our nodes."""
        self._stages: dict[int, Stage] = defaultdict(Stage)
        self._numbers = dict.fromkeys(graph.find_nodes(op="placeholder"), 0)
        self._readers: dict[fx.Node, list[fx.Node]] = defaultdict(list)
        self._open = self._last_effect = 0
        self._device, self._report = device, report
        for node in graph.nodes:
            if node.op not in ("placeholder", "output") and (node.target is not operator.getitem or node.users):
                self._assign(node)

    def in_order(self) -> list[Stage]:
        return [self._stages[number] for number in sorted(self._stages)]

    def root(self, node: fx.Node) -> fx.Node:
        return self.roots.get(node, node)

    def _assign(self, node: fx.Node) -> None:
        operands = [self.root(operand) for operand in node.all_input_nodes]
        if node.target is aten.copy_.default and self._takes_update(node):
            return
        is_ours = self._is_ours(node)
        if is_ours and is_view(node):
            self.roots[node] = operands[0]
            return
        self._numbers[node] = self._add_ours(node, operands) if is_ours else self._add_theirs(node, operands)
        for operand in operands:
            self._readers[operand].append(node)

    def _add_ours(self, node: fx.Node, operands: list[fx.Node]) -> int:
        if node.target is operator.getitem:
            number = self._numbers[operands[0]]
        else:
            number = self._open = max([self._open, *(self._numbers[operand] for operand in operands)])
            self._report.nodes += 1
            self._report.flops += value_of(flops(node)) or 0
        self.homes[node] = stage = self._stages[number]
        stage.ours.append(node)
        stage.allowance = max(stage.allowance, _bytes(node))
        return number

    def _add_theirs(self, node: fx.Node, operands: list[fx.Node]) -> int:
        number = max([self._open, *(self._numbers[operand] + (operand in self.homes) for operand in operands)])
        is_collective = getattr(node.target, "namespace", None) in COLLECTIVES
        if node.op == "call_function" and (
            node.is_impure() or is_collective or isinstance(node.target, HigherOrderOperator)
        ):
            # Random numbers are drawn, and effects happen, in their original order.
            number = max(number, self._last_effect)
            writes = is_collective or getattr(getattr(node.target, "_schema", None), "is_mutable", False)
            if writes:
                # Nothing moves past a write, nor past a collective, with which the work around it is meant to overlap.
                last = max(self._stages, default=0)
                number = self._open = max(number, last + bool(self._stages[last].ours))
            self._last_effect = number
        stage = self._stages[number]
        if stage.ours and node.target is not operator.getitem:
            stage.early_bytes += _bytes(node)
            if stage.early_bytes > stage.allowance:
                number = self._open = self._last_effect = number + 1
        self._stages[number].theirs.append(node)
        return number

    def _is_ours(self, node: fx.Node) -> bool:
        if node.op != "call_function" or node.target in (aten.empty_strided.default, converted_once, reordered_once):
            return False
        if node.target is operator.getitem:
            return node.all_input_nodes[0] in self.homes
        try:
            check(node, self._device)
        except (Declined, Error) as reason:
            self._report._leave(node, str(reason))
            return False
        return True

    def _takes_update(self, node: fx.Node) -> bool:
        """Has the graph that computes an input's new value write it, if nothing reads the old one later."""
        arguments: Any = node.args
        target, value = arguments[:2]
        stage = self.homes.get(self.root(value)) if isinstance(value, fx.Node) else None
        if stage is None or target.op != "placeholder":
            return False
        old, new = target.meta["spec"], value.meta["spec"]
        if old is None or new is None:
            return False
        number = self._numbers[self.root(value)]
        is_done_with = all(self._numbers[it] <= number and not _may_alias(it) for it in self._readers[target])
        is_alike = (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
        if not (is_done_with and is_alike) or any(user.op != "output" for user in node.users):
            return False
        stage.updates[target] = value
        node.replace_all_uses_with(target)
        return True


def _may_alias(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is None or any(result.alias_info for result in schema.returns)


def _bytes(node: fx.Node) -> int:
    if _may_alias(node):
        return 0
    specs = node.meta["spec"] if isinstance(node.meta["spec"], list) else [node.meta["spec"]]
    return sum(math.prod(map(value_of, it.shape)) * it.dtype.itemsize for it in specs if isinstance(it, Spec))
