"""Autograd pads the gradient of each slice with zeros and adds them all. Slices that tile a tensor need only be joined."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from .editing import Editor, are_equal, present

aten = torch.ops.aten

PADDINGS = (aten.slice_backward.default, aten.select_backward.default)


def join_slices(editor: Editor) -> None:
    sums = editor.nodes(aten.add.Tensor)
    partial_sums = {node.args[0] for node in sums if _is_plain(node) and _is_partial(node.args[0])}
    for node in (node for node in sums if _is_plain(node) and node not in partial_sums):
        terms = _terms(node)
        pieces = _tiling([term for term in terms if term.target in PADDINGS])
        if pieces and all(are_equal(it.meta["val"].shape, node.meta["val"].shape) for it in terms):
            dim = pieces[0].args[2]
            parts = [
                it.args[0] if it.target is PADDINGS[0] else editor.add(node, aten.unsqueeze.default, it.args[0], dim)
                for it in pieces
            ]
            total = editor.add(node, aten.cat.default, parts, dim)
            for term in (term for term in terms if term not in pieces):
                total = editor.add(node, aten.add.Tensor, total, term)
            editor.replace(node, total)


def _is_plain(node: Any) -> bool:
    """Whether it only adds two tensors of one type."""
    if node.target is not aten.add.Tensor or node.kwargs or len(node.args) != 2 or len(node.all_input_nodes) != 2:
        return False
    return all(getattr(it.meta["val"], "dtype", None) == node.meta["val"].dtype for it in node.args)


def _is_partial(node: Any) -> bool:
    return _is_plain(node) and len(node.users) == 1


def _terms(node: Any) -> list[Any]:
    terms = [node.args[1]]
    while _is_partial(node := node.args[0]):
        terms.append(node.args[1])
    return [node, *reversed(terms)]


def _tiling(paddings: list[fx.Node]) -> list[Any]:
    """The same in the order of their slices, if those cover one axis once."""
    if len(paddings) < 2 or len(set(paddings)) < len(paddings):
        return []
    places: dict[fx.Node, tuple[int, Any, Any]] = {}
    for node in paddings:
        arguments: Any = fx.map_arg(node.args, lambda operand: operand.meta["val"])
        dy, shape, dim, start, *rest = arguments
        if free_unbacked_symbols([dy, start, *shape]) or (rest and not are_equal(rest[-1], 1)):
            return []
        start = start + shape[dim] if statically_known_true(start < 0) else start
        places[node] = dim % len(shape), start, dy.shape[dim] if rest else 1
    ordered, end = sorted(paddings, key=lambda node: present(places[node][1])), 0
    for axis, start, count in map(places.__getitem__, ordered):
        if axis != places[ordered[0]][0] or not are_equal(start, end):
            return []
        end += count
    return ordered if are_equal(end, shape[axis]) else []
