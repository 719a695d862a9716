"""Translations of ATen operations. Each takes a builder and the operation's arguments, and gives its results."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from .._builder import DTYPES, FLOAT8, Builder, Declined, Value, require
from .._shapes import Spec
from . import (
    arrangement,
    attention,
    creation,
    elementwise,
    experts,
    indexing,
    losses,
    norms,
    ordering,
    pooling,
    products,
    quantized,
    reductions,
    resizing,
    views,
    windows,
)
from .registry import TRANSLATIONS, VIEWS

__all__ = [
    "TRANSLATIONS",
    "arrangement",
    "attention",
    "creation",
    "elementwise",
    "experts",
    "indexing",
    "losses",
    "norms",
    "ordering",
    "pooling",
    "products",
    "quantized",
    "reductions",
    "resizing",
    "views",
    "windows",
]


def is_view(node: fx.Node) -> bool:
    """Whether the node only renames elements, and so can be repeated on either side for nothing."""
    return str(node.target) in VIEWS


def translate(builder: Builder, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """Adds a node to the graph, and gives its `Value`, or a list with one for each of its results that is used."""
    arguments: Any = fx.map_arg(node.args, value_of)
    keywords: Any = fx.map_arg(node.kwargs, value_of)
    if node.target is operator.getitem:
        return arguments[0][arguments[1]]
    spec = node.meta["spec"]
    specs = list(spec) if isinstance(spec, list) else [spec]
    if isinstance(spec, list):
        specs[1:] = [each if at in used_results(node) else None for at, each in enumerate(specs[1:], 1)]
    builder.begin(node, specs, [it for it in tree_leaves((arguments, dict(keywords))) if isinstance(it, Value)])
    results = TRANSLATIONS[str(node.target)](builder, *arguments, **keywords)
    if not isinstance(spec, list):
        return builder.finish(results, spec)
    finished: list[Value | None] = [None] * len(specs)
    for position in used_results(node):
        require(position < len(results) and results[position], f"its result {position} is used")
        finished[position] = builder.finish(results[position], builder.spec(position))
    return finished


def used_results(node: fx.Node) -> list[Any]:
    return [user.args[1] for user in node.users if user.users and user.meta["spec"] is not None]


def check(node: fx.Node, device: Any) -> None:
    """Raises `Declined` or a ferrodnn error unless the node alone makes a valid graph on this device."""
    require(
        torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()), "it draws from PyTorch's generator"
    )
    require(str(node.target) in TRANSLATIONS, "ferrodnn has no such operation")
    spec = node.meta["spec"]
    results = [spec[position] for position in used_results(node)] if isinstance(spec, list) else [spec]
    for each in [*results, *(operand.meta["spec"] for operand in node.all_input_nodes)]:
        if not isinstance(each, Spec):
            raise Declined("a size or a number depends on data")
        # These are read by one product, and nothing computes them.
        may_be_float8 = is_view(node) or (node.target is torch.ops.aten._scaled_mm.default and each is not spec)
        require(each.dtype in DTYPES or (each.dtype in FLOAT8 and may_be_float8), f"it has a tensor of {each.dtype}")
        # A GPU's kernel takes a lone number from the host as a parameter.
        is_parameter = each.device.type == "cpu" and not each.shape and all(each is not it for it in results)
        require(each.device == device or is_parameter, f"it has a tensor on {each.device}")
        require(0 not in each.shape, "it has an empty tensor")
    require(not node.kwargs.get("pin_memory"), "its result is pinned")
    builder = Builder()
    values = translate(builder, node, lambda operand: builder.input(operand.name, operand.meta["spec"]))
    for value in filter(None, values if isinstance(values, list) else [values]):
        builder.graph.output(builder.map("identity", value, dtype=value.dtype).tensor)
    builder.graph.validate()
