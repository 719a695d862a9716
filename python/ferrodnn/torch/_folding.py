"""Frozen weights that autocast narrows, which is then done once and not at every call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ._aten import is_view
from ._weights import marks

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.convolution.default)


def fold_conversions(graph: fx.Graph, arguments: Sequence[Any]) -> None:
    for source, given in zip(graph.find_nodes(op="placeholder"), arguments):
        for node in source.users if isinstance(given, torch.nn.Parameter) and given.dim() > 1 else ():
            if node.target is aten._to_copy.default and node.kwargs.keys() == {"dtype"} and _only_feeds_products(node):
                node.target = converted_once


def _only_feeds_products(node: fx.Node) -> bool:
    """Then the copy never reaches anyone who could write to it."""
    return all(user.target in PRODUCTS or (is_view(user) and _only_feeds_products(user)) for user in node.users)


def converted_once(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """It lasts until the weight is touched or freed. Being a parameter, it can be packed in its turn."""

    def convert() -> torch.Tensor:
        copy = torch.nn.Parameter(weight.to(dtype, copy=True), requires_grad=False)
        if copy.is_cuda:
            torch.cuda.current_stream(copy.device).synchronize()  # a later call may come on another stream
        return copy

    # A CUDA graph of the user's would outlive the copy.
    if not (weight.is_cuda and torch.cuda.is_current_stream_capturing()):
        place = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype, dtype
        if found := marks.derived(weight, place, convert):
            return found[0]
    return weight.to(dtype)
