"""The tensors of a graph's nodes, with a `Dim` for each size that it leaves open."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx

from ._dims import Assumptions


class Spec(NamedTuple):
    """The tensor that PyTorch would compute for a node."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def describe(graph: fx.Graph) -> None:
    """Adds `meta["traced"]`, which unlike a fake tensor can be saved: a formula, a `Spec` of such, a list, or `None`."""

    def number(size: Any) -> Any:
        return size.node.expr if isinstance(size, torch.SymInt) else size

    def spec(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [spec(each) for each in value]
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return None
        return Spec(tuple(map(number, value.shape)), tuple(map(number, value.stride())), value.dtype, value.device)

    for node in graph.nodes:
        value = node.meta.get("val")
        node.meta["traced"] = number(value) if isinstance(value, torch.SymInt) else spec(value)


class Symbols:
    """The sizes that a described graph leaves open, and where in its inputs each can be read."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        places: dict[Any, tuple[int, str, int]] = {}
        for position, node in enumerate(graph.find_nodes(op="placeholder")):
            value = node.meta["traced"]
            numbers = {"size": value.shape, "stride": value.strides} if isinstance(value, Spec) else {"": (value,)}
            for method, axis, size in ((key, *it) for key, each in numbers.items() for it in enumerate(each)):
                if isinstance(size, sympy.Expr) and size.free_symbols:
                    places.setdefault(size, (position, method, axis))
        # A backward graph may be given a sum of sizes, and not its terms.
        needed = [it for it in places if it.is_Symbol or not it.free_symbols <= places.keys()]
        self._symbols = {it: sympy.Symbol(f"size{number}", integer=True) for number, it in enumerate(needed)}
        self._places = [places[it] for it in needed]

    def values(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple(
            getattr(arguments[at], method)(axis) if method else arguments[at] for at, method, axis in self._places
        )

    def substitute(self, values: Sequence[int]) -> tuple[fx.Graph, Assumptions]:
        """A copy of the graph without the nodes that compute sizes, and with `meta["spec"]` on the others.

        That is a `Spec`, a list of them, or `None` where a size depends on data.
        """
        assumptions = Assumptions(dict(zip(self._symbols.values(), values)))

        @cache
        def translated(expression: Any) -> Any:
            own = expression.xreplace(self._symbols)
            return assumptions.number(own) if own.free_symbols <= set(self._symbols.values()) else None

        def number(size: Any) -> Any:
            return translated(size) if isinstance(size, sympy.Expr) else size

        def spec(value: Any) -> Any:
            if isinstance(value, list):
                return [spec(each) for each in value]
            if not isinstance(value, Spec):
                return None
            shape, strides = (tuple(number(size) for size in sizes) for sizes in (value.shape, value.strides))
            return None if None in shape + strides else Spec(shape, strides, value.dtype, value.device)

        graph = fx.Graph()
        copies: dict[fx.Node, Any] = {}
        for node in self._graph.nodes:
            value = node.meta["traced"]
            size, result = number(value) if isinstance(value, sympy.Expr) else None, spec(value)
            if node.op == "call_function" and size is not None:
                copies[node] = size
                continue
            if node.op == "call_function" and isinstance(result, Spec) and any(it < 1 for it in result.shape):
                # Such as the statistics that a batch norm does not compute. They must not keep their node in PyTorch.
                options: dict[str, Any] = {"dtype": result.dtype, "device": result.device}
                copy = graph.call_function(torch.ops.aten.empty_strided.default, result[:2], options)
            else:
                copy = graph.node_copy(node, copies.__getitem__)
            copy.meta = {"spec": result}
            copies[node] = copy if size is None else size
        return graph, assumptions
