"""Operations that read only the shape of a tensor must not wait for its elements."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._builder import DTYPES
from .editing import Editor

aten = torch.ops.aten

DRAWS = "rand_like randn_like randint_like uniform normal_functional exponential random"
FILLS = "zeros_like ones_like full_like new_zeros new_ones new_full zero fill"


def drop_templates(editor: Editor) -> None:
    """Gives each such operation that stays in PyTorch an uninitialized tensor in place of the computed one."""
    for node in [node for node in editor.graph.nodes if _stays_with_a_template(editor, node)]:
        template: Any = node.args[0]
        x = template.meta["val"]
        if template.op == "call_function" and x.layout == torch.strided and not free_unbacked_symbols(x):
            layout = ([], []) if "new_" in str(node.target) else _layout(editor, node, template)
            node.update_arg(0, editor.add(node, aten.empty_strided.default, *layout, dtype=x.dtype, device=x.device))


def _stays_with_a_template(editor: Editor, node: Any) -> bool:
    name = node.target._opname if getattr(node.target, "namespace", None) == "aten" else None
    if name in FILLS.split():
        tensors = (node.meta["val"], node.args[0].meta["val"])
        return any(x.dtype not in DTYPES or x.device != editor.device for x in tensors)
    return name in DRAWS.split() or node.target is aten.bernoulli.p


def _layout(editor: Editor, before: fx.Node, x: fx.Node) -> tuple[list[Any], list[Any]]:
    strides = [
        stride if isinstance(stride, int) else editor.add(before, aten.sym_stride.int, x, axis)
        for axis, stride in enumerate(x.meta["val"].stride())
    ]
    return editor.sizes(before, x), strides
