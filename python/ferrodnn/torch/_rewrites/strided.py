"""`as_strided` addresses memory, which a graph's tensors lack. Where it covers a whole tensor once, it is a reshape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .editing import Editor, are_equal, arguments_of, present

aten = torch.ops.aten


def rewrite_strided(editor: Editor) -> None:
    for node in editor.nodes(aten.as_strided.default, aten.as_strided_scatter.default):
        given = arguments_of(node)
        named = [given["self"], given["size"], given["stride"], given["storage_offset"]]
        values: Any = fx.map_arg(named, lambda operand: operand.meta["val"])
        x, shape, strides, offset = values
        if free_unbacked_symbols([x, *shape, *strides]) or not (
            offset is None or are_equal(offset, x.storage_offset())
        ):
            continue
        (own, count), (other, covered) = _dense_order(x.shape, x.stride()), _dense_order(shape, strides)
        if count is None or covered is None or not are_equal(count, covered):
            continue
        if node.target is aten.as_strided.default:
            editor.replace(node, _relaid(editor, node, given["self"], own, given["size"], other))
        else:
            sizes = editor.sizes(node, given["self"])
            editor.replace(node, _relaid(editor, node, given["src"], other, sizes, own, copies=True))


def _dense_order(shape: Sequence[Any], strides: Sequence[Any]) -> tuple[list[int], Any]:
    """The axes from outermost in, and the number of elements, if those follow each other without gaps."""
    order, count = sorted(range(len(shape)), key=lambda axis: -present(strides[axis])), 1
    for axis in reversed(order):
        if not (are_equal(shape[axis], 1) or are_equal(strides[axis], count)):
            return order, None
        count *= shape[axis]
    return order, count


def _relaid(
    editor: Editor,
    before: fx.Node,
    x: fx.Node,
    order: list[int],
    shape: Any,
    new_order: list[int],
    copies: bool = False,
) -> fx.Node:
    x = editor.add(before, aten.permute.default, x, order)
    x = editor.add(before, aten.clone.default, x, memory_format=torch.contiguous_format) if copies else x
    x = editor.add(before, aten.view.default, x, [shape[axis] for axis in new_order])
    return editor.add(before, aten.permute.default, x, [new_order.index(axis) for axis in range(len(shape))])
