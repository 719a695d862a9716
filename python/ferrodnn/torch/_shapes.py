"""Numbers in place of a graph's symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from ._dims import Dim

__all__ = ["Dim", "Spec", "Symbols"]


class Spec(NamedTuple):
    """The tensor that PyTorch would compute for a node."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class Symbols:
    """The sizes that a graph leaves open, and where in its inputs each can be read."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self._places: dict[Any, tuple[int, int | None]] = {}
        for position, node in enumerate(graph.find_nodes(op="placeholder")):
            value = node.meta.get("val")
            for axis, size in enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]:
                if isinstance(size, torch.SymInt):
                    self._places.setdefault(size.node.expr, (position, axis))

    def values(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple(arguments[at] if axis is None else arguments[at].shape[axis] for at, axis in self._places.values())

    def substitute(self, values: Sequence[int]) -> fx.Graph:
        """A copy of the graph without the nodes that compute sizes, and with `meta["spec"]` on the others.

        That is a `Spec`, a list of them, or `None` where a size depends on data.
        """
        numbers = dict(zip(self._places, values))

        def number(size: Any) -> int | None:
            if not isinstance(size, torch.SymInt):
                return size if isinstance(size, int) else None
            value = size.node.expr.xreplace(numbers)
            return None if getattr(value, "free_symbols", None) else int(value)

        def spec(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [spec(each) for each in value]
            if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
                return None
            shape, strides = (tuple(number(size) for size in sizes) for sizes in (value.shape, value.stride()))
            known: tuple[Any, Any] = shape, strides
            return None if None in shape + strides else Spec(*known, value.dtype, value.device)

        graph = fx.Graph()
        copies: dict[fx.Node, Any] = {}
        for node in self._graph.nodes:
            value = node.meta.get("val")
            size, result = number(value) if isinstance(value, torch.SymInt) else None, spec(value)
            if node.op == "call_function" and size is not None:
                copies[node] = size
                continue
            if node.op == "call_function" and isinstance(result, Spec) and math.prod(result.shape) == 0:
                # Such as the statistics that a batch norm does not compute. They must not keep their node in PyTorch.
                options: dict[str, Any] = {"dtype": result.dtype, "device": result.device}
                copy = graph.call_function(torch.ops.aten.empty_strided.default, result[:2], options)
            else:
                copy = graph.node_copy(node, copies.__getitem__)
            copy.meta = {"spec": result}
            copies[node] = copy if size is None else size
        return graph
