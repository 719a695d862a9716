"""A view for each piece of a split, so that a graph which uses one piece does not pay for all of them."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten


def separate_pieces(graph: fx.Graph) -> None:
    """Replaces `split` and `unbind` with slices and selections, wherever the sizes are known."""
    for target in (aten.unbind.int, aten.split.Tensor, aten.split_with_sizes.default):
        for node in graph.find_nodes(op="call_function", target=target):
            if None not in node.meta["spec"]:
                _separate(node)
                graph.erase_node(node)


def _separate(node: fx.Node) -> None:
    given = dict(zip(["x", "dim"] if node.target is aten.unbind.int else ["x", "sizes", "dim"], node.args))
    x = given["x"]
    dim: Any = node.kwargs.get("dim", given.get("dim", 0))
    pieces: list[tuple[Any, tuple[Any, ...]]]
    if node.target is aten.unbind.int:
        pieces = [(aten.select.int, (x, dim, index)) for index in range(len(node.meta["spec"]))]
    else:
        ends = list(accumulate(spec.shape[dim] for spec in node.meta["spec"]))
        pieces = [(aten.slice.Tensor, (x, dim, start, end)) for start, end in zip([0, *ends], ends)]
    for piece in list(node.users):
        position: Any = piece.args[1]
        # The graph indexes its nodes by target, so each is replaced and not changed.
        with node.graph.inserting_after(piece):
            view = node.graph.call_function(*pieces[position])
        view.meta = piece.meta
        piece.replace_all_uses_with(view)
        node.graph.erase_node(piece)
