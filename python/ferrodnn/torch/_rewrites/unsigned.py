"""`_int_mm(x + 128, w) - 128 * w.sum(0)` is `_int_mm(x, w)`.

torchao makes its activations unsigned in this way where the processor has VNNI. The sums would read the weights once more at
every call.
"""

from __future__ import annotations

from typing import Any

import torch

from .editing import Editor, arguments_of, is_conversion

aten = torch.ops.aten

SHIFT = 128


def rewrite_unsigned_products(editor: Editor) -> None:
    for node in editor.nodes(aten.sub.Tensor):
        arguments: Any = node.args
        product, excess = arguments[:2]
        if node.kwargs or not _is(product, aten._int_mm.default, torch.int32):
            continue
        shifted, weights = product.args
        signed = _before_shift(shifted)
        if signed is not None and _is_excess(excess, weights) and node.meta["val"].device.type == "cpu":
            editor.replace(node, editor.add(node, aten._int_mm.default, signed, weights))


def _is(node: Any, target: Any, dtype: torch.dtype) -> bool:
    return getattr(node, "target", None) is target and node.meta["val"].dtype == dtype


def _before_shift(node: Any) -> Any:
    if not (_is(node, aten._to_copy.default, torch.uint8) and is_conversion(node)):
        return None
    total = node.args[0]
    if not _is(total, aten.add.Tensor, torch.int32) or total.args[1:] != (SHIFT,) or total.kwargs:
        return None
    wide = total.args[0]
    is_widened = _is(wide, aten._to_copy.default, torch.int32) and is_conversion(wide)
    return wide.args[0] if is_widened and wide.args[0].meta["val"].dtype == torch.int8 else None


def _is_excess(node: Any, weights: Any) -> bool:
    if not _is(node, aten.mul.Tensor, torch.int32) or node.args[1:] != (SHIFT,):
        return False
    sums = node.args[0]
    return _is(sums, aten.sum.dim_IntList, torch.int32) and sums.args[0] is weights and arguments_of(sums)["dim"] == [0]
