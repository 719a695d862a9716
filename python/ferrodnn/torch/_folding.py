"""What is made of a frozen weight once and not at every call: autocast's narrow copy, or int4 codes in plain order."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import fx

from ._aten import is_view
from ._aten.quantized import INT4_GROUPS
from ._quantized_weights import in_plain_order, is_parameter
from ._rewrites.operations import int4_linear
from ._shapes import Spec
from ._weights import marks

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.convolution.default)


def fold_conversions(graph: fx.Graph, arguments: Sequence[Any]) -> None:
    for source, given in zip(graph.find_nodes(op="placeholder"), arguments):
        for node in source.users if isinstance(given, torch.nn.Parameter) and given.dim() > 1 else ():
            if node.target is aten._to_copy.default and node.kwargs.keys() == {"dtype"} and _only_feeds_products(node):
                node.target = converted_once
        readers = [it for it in source.users if _reads_int4_tiles(it, source)]
        if readers and is_parameter(given):
            _reorder_for(readers, source)


def _reads_int4_tiles(node: fx.Node, packed: fx.Node) -> bool:
    """Sizes that do not fit are left to PyTorch, and so is ROCm, which packs its tiles otherwise."""
    if node.target is not aten._weight_int4pack_mm.default or node.args[1] is not packed or torch.version.hip:
        return False
    operands: list[Any] = [it.meta["spec"] if isinstance(it, fx.Node) else it for it in node.args]
    x, tiles, group, parameters = operands
    if not (isinstance(x, Spec) and isinstance(parameters, Spec) and isinstance(group, int) and tiles):
        return False
    columns, k = _int4_sizes(tiles)
    fits = group in INT4_GROUPS and k % group == 0 and parameters.shape == (k // group, columns, 2)
    return fits and x.shape[1] == k and tiles.device.type == "cuda"


def _int4_sizes(tiles: Any) -> tuple[int, int]:
    return 8 * int(tiles.shape[0]), int(math.prod(tiles.shape[1:]))


def _reorder_for(readers: list[fx.Node], packed: fx.Node) -> None:
    columns, k = _int4_sizes(packed.meta["spec"])
    with packed.graph.inserting_before(min(readers)):
        codes = packed.graph.call_function(reordered_once, (packed,))
    codes.meta["spec"] = Spec((columns, k // 2), (k // 2, 1), torch.uint8, packed.meta["spec"].device)
    for node in readers:
        node.target = int4_linear
        node.update_arg(1, codes)


def _only_feeds_products(node: fx.Node) -> bool:
    """Then the copy never reaches anyone who could write to it."""
    return all(user.target in PRODUCTS or (is_view(user) and _only_feeds_products(user)) for user in node.users)


def converted_once(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return _once(weight, dtype, lambda: weight.to(dtype, copy=True))


def reordered_once(packed: torch.Tensor) -> torch.Tensor:
    return _once(packed, "plain order", lambda: in_plain_order(packed))


def _once(weight: torch.Tensor, kind: Hashable, make: Callable[[], torch.Tensor]) -> torch.Tensor:
    """It lasts until the weight is touched or freed. Being a parameter, it can be packed in its turn."""

    def make_lasting() -> torch.Tensor:
        copy = torch.nn.Parameter(make(), requires_grad=False)
        if copy.is_cuda:
            torch.cuda.current_stream(copy.device).synchronize()  # a later call may come on another stream
        return copy

    # A CUDA graph of the user's would outlive the copy.
    if not (weight.is_cuda and torch.cuda.is_current_stream_capturing()):
        place = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype, kind
        if found := marks.derived(weight, place, make_lasting):
            return found[0]
    return make()
