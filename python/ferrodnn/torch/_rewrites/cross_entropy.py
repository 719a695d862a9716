"""Cross-entropy without its log-probabilities in memory, which for a large vocabulary are a model's largest tensor."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import fx

from .._aten.losses import MEAN, NONE
from .editing import Editor, arguments_of, behind_aliases

aten = torch.ops.aten


def rewrite_cross_entropy(editor: Editor) -> None:
    """The partitioner saves the result of `_log_softmax`, but computes that of its formula again from the logits."""
    for backward in editor.nodes(aten._log_softmax_backward_data.default):
        loss, saved, dim, _ = arguments_of(backward).values()
        forward = behind_aliases(saved)
        if loss.target is not aten.nll_loss_backward.default or forward.target is not aten._log_softmax.default:
            continue
        logits, given = forward.args[0], arguments_of(loss)
        is_plain = given["weight"] is None and logits.meta["val"].dim() == 2 and dim in (1, -1)
        if is_plain and editor.can_take(logits):
            shifted, log_total = _parts(editor, forward, logits)
            editor.replace(backward, _gradient(editor, backward, shifted, log_total, given))
            result = editor.add(forward, aten.sub.Tensor, shifted, log_total)
            editor.replace(forward, editor.converted(forward, result, forward.meta["val"].dtype))


def _parts(editor: Editor, before: fx.Node, logits: fx.Node) -> tuple[fx.Node, fx.Node]:
    """The log-probabilities are the difference of these two."""
    add = partial(editor.add, before)
    wide = editor.converted(before, logits, torch.promote_types(logits.meta["val"].dtype, torch.float32))
    shifted = add(aten.sub.Tensor, wide, add(aten.amax.default, wide, [1], True))
    return shifted, add(aten.log.default, add(aten.sum.dim_IntList, add(aten.exp.default, shifted), [1], True))


def _gradient(editor: Editor, before: fx.Node, shifted: fx.Node, log_total: fx.Node, loss: dict[str, Any]) -> fx.Node:
    add = partial(editor.add, before)
    dy, targets = loss["grad_output"], add(aten.unsqueeze.default, loss["target"], 1)
    if loss["reduction"] == MEAN:
        dy = add(aten.div.Tensor, dy, loss["total_weight"])
    elif loss["reduction"] == NONE:
        dy = add(aten.unsqueeze.default, dy, 1)
    targets = editor.converted(before, targets, torch.int64)
    zero = add(aten.scalar_tensor.default, 0.0, dtype=dy.meta["val"].dtype, device=editor.device)
    dy = add(aten.where.self, add(aten.eq.Scalar, targets, loss["ignore_index"]), zero, dy)
    classes = add(aten.arange.default, editor.sizes(before, shifted)[1], device=editor.device)
    probabilities = add(aten.exp.default, add(aten.sub.Tensor, shifted, log_total))
    is_target = editor.converted(before, add(aten.eq.Tensor, classes, targets), probabilities.meta["val"].dtype)
    gradient = add(aten.mul.Tensor, add(aten.sub.Tensor, probabilities, is_target), dy)
    return editor.converted(before, gradient, before.meta["val"].dtype)
