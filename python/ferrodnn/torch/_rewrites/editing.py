"""What rewrites are written with."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true, sym_eq
from torch.utils._pytree import tree_leaves

from .._builder import FLOATS

aten = torch.ops.aten

ALIASES = (aten.detach.default, aten.alias.default)
RESHAPES = (aten.view.default, aten._unsafe_view.default)
INHERITED = ("recompute", "ac_graph_id", "partitioner_tag", "stack_trace")
"""What tells the partitioner where a node belongs, and the user where it came from."""


class Editor:
    """Adds nodes, with the fake tensors that the partitioner and the translations read."""

    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self._fake_mode: Any = detect_fake_mode(tree_leaves([node.meta.get("val") for node in graph.nodes]))
        self.device = device_of([node.meta.get("val") for node in graph.find_nodes(op="placeholder")])

    def nodes(self, *targets: Any) -> list[fx.Node]:
        return [node for node in self.graph.nodes if node.target in targets]

    def can_take(self, *nodes: fx.Node) -> bool:
        return all(is_taken(node.meta["val"], self.device) for node in nodes)

    def add(self, before: fx.Node, target: Any, *arguments: Any, **keywords: Any) -> fx.Node:
        with self.graph.inserting_before(before):
            node = self.graph.call_function(target, arguments, keywords)
        node.meta = {key: before.meta[key] for key in INHERITED if key in before.meta}
        self.evaluate(node)
        return node

    def evaluate(self, node: fx.Node) -> None:
        node.meta["val"] = self.result_of(node.target, node.args, node.kwargs)

    def result_of(self, target: Any, arguments: Any, keywords: Any) -> Any:
        arguments, keywords = fx.map_arg((arguments, keywords), lambda operand: operand.meta["val"])
        with self._fake_mode, enable_python_dispatcher():
            return target(*arguments, **keywords)

    def converted(self, before: fx.Node, x: fx.Node, dtype: torch.dtype) -> fx.Node:
        return x if x.meta["val"].dtype == dtype else self.add(before, aten._to_copy.default, x, dtype=dtype)

    def sizes(self, before: fx.Node, x: fx.Node) -> list[Any]:
        """The shape of `x`, as arguments."""
        return [
            size if isinstance(size, int) else self.add(before, aten.sym_size.int, x, axis)
            for axis, size in enumerate(x.meta["val"].shape)
        ]

    def replace(self, old: fx.Node, new: fx.Node) -> None:
        """`new` takes on the strides of `old`, for which the views that follow were traced."""
        new.meta["val"] = old.meta["val"]
        old.replace_all_uses_with(new)
        self.erase(old)

    def erase(self, node: fx.Node) -> None:
        """Erases a node with what is left of its users."""
        while node.users:
            self.erase(next(iter(node.users)))
        self.graph.erase_node(node)


def device_of(inputs: Iterable[Any]) -> torch.device | None:
    """Where ferrodnn is sure to run both parts of a graph with these inputs."""
    devices = {it.device for it in inputs if isinstance(it, Tensor) and it.device.type != "cpu"}
    return None if len(devices) > 1 else next(iter(devices), torch.device("cpu"))


def is_taken(x: Tensor, device: torch.device | None) -> bool:
    """Whether ferrodnn takes these floats at every size. PyTorch cannot stand in for our own operations."""
    is_there = x.device == device and x.device.type in ("cpu", "cuda")
    return x.dtype in FLOATS and is_there and not free_unbacked_symbols(x) and 0 not in map(present, x.shape)


def present(size: Any) -> Any:
    """The value that a size has now. Asking adds no guard."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def are_equal(left: Any, right: Any) -> bool:
    """Whether sizes, or lists of them, are equal whatever their values."""
    return statically_known_true(sym_eq(left, right))


def layout_of(x: Tensor) -> list[int]:
    """The axes from outermost in."""
    return sorted(range(x.dim()), key=lambda axis: -present(x.stride(axis)))


def results(node: fx.Node, positions: Container[Any]) -> list[Any]:
    """The nodes that pick some of an operation's results."""
    return [user for user in node.users if user.target is operator.getitem and user.args[1] in positions]


def behind_aliases(node: Any) -> Any:
    """What autograd saved, given what it hands to the backward pass."""
    return behind_aliases(node.args[0]) if node.target in ALIASES else node


def is_conversion(node: Any) -> bool:
    """Whether it changes a tensor's type and leaves it where it is."""
    return node.target is aten._to_copy.default and node.meta["val"].device == node.args[0].meta["val"].device


def arguments_of(node: Any) -> dict[str, Any]:
    """By name, with the defaults."""
    defaults = {argument.name: argument.default_value for argument in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args)) | dict(node.kwargs)
