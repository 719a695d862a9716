"""A factor that is a float formula of open sizes, such as `1 / sqrt(x.shape[-1])`, is computed in the graph."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .editing import Editor

aten = torch.ops.aten

SCALINGS: dict[Any, Any] = {
    **dict.fromkeys([aten.mul.Tensor, aten.mul.Scalar], aten.mul.Tensor),
    **dict.fromkeys([aten.div.Tensor, aten.div.Scalar], aten.div.Tensor),
}
ON_TENSORS = {
    **{name: getattr(aten, name).Tensor for name in ["add", "sub", "mul"]},
    **dict.fromkeys(["sqrt", "sym_sqrt", "_sym_sqrt"], aten.sqrt.default),
    "truediv": aten.div.Tensor,
    "pow": aten.pow.Tensor_Tensor,
    "neg": aten.neg.default,
    "sym_float": aten.alias.default,
}


def rewrite_factors(editor: Editor) -> None:
    for node in editor.nodes(*SCALINGS):
        x, factor = node.args
        if _is_float(factor) and _is_formula(factor) and isinstance(x, fx.Node) and editor.can_take(x):
            # PyTorch's kernels do not round a number to 16 bits.
            dtype = x.meta["val"].dtype
            wide = editor.converted(node, x, torch.promote_types(dtype, torch.float32))
            scaled = editor.add(node, SCALINGS[node.target], wide, _computed(editor, node, factor))
            editor.replace(node, editor.converted(node, scaled, dtype))


def _is_float(number: Any) -> bool:
    return isinstance(number, fx.Node) and isinstance(number.meta.get("val"), torch.SymFloat)


def _is_formula(number: Any) -> bool:
    if _is_float(number):
        return getattr(number.target, "__name__", None) in ON_TENSORS and all(map(_is_formula, number.args))
    value = number.meta.get("val") if isinstance(number, fx.Node) else number
    return isinstance(value, int | float | torch.SymInt) and not free_unbacked_symbols([value])


def _computed(editor: Editor, before: fx.Node, number: Any) -> fx.Node:
    if not _is_float(number):
        return editor.add(before, aten.scalar_tensor.default, number, dtype=torch.float64, device=editor.device)
    return editor.add(
        before, ON_TENSORS[number.target.__name__], *(_computed(editor, before, it) for it in number.args)
    )
