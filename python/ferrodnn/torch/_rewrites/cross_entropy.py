"""Cross-entropy without its log-probabilities in memory, which for a large vocabulary are a model's largest tensor."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import fx

from .._aten.losses import MEAN, NONE
from .editing import RESHAPES, Editor, arguments_of, behind_aliases, is_conversion

aten = torch.ops.aten


def rewrite_cross_entropy(editor: Editor) -> None:
    """Both directions compute what they need from the logits, and from two numbers for each row."""
    gradients = {behind_aliases(it.args[1]): it for it in editor.nodes(aten._log_softmax_backward_data.default)}
    for loss in editor.nodes(aten.nll_loss_forward.default):
        given = arguments_of(loss)
        forward = _unconverted(given["self"])
        if forward.target is not aten._log_softmax.default or given["weight"] is not None:
            continue
        logits, dim, _ = forward.args
        if logits.meta["val"].dim() != 2 or dim not in (1, -1) or not editor.can_take(logits):
            continue
        wide, greatest, log_total = _parts(editor, forward, logits)
        backward = gradients.pop(forward, None)
        source: Any = backward and _unconverted(backward.args[0])
        if backward and source.target is aten.nll_loss_backward.default and source.args[3] is None:
            shifted = editor.add(forward, aten.sub.Tensor, wide, greatest)
            editor.replace(backward, _gradient(editor, backward, shifted, log_total, arguments_of(source)))
        _pick_targets(editor, loss, forward, greatest, log_total)


def _unconverted(node: Any) -> Any:
    """Autocast computes the loss in a wider type than the log-probabilities."""
    node = behind_aliases(node)
    return node.args[0] if is_conversion(node) and node.args[0].meta["val"].is_floating_point() else node


def _pick_targets(editor: Editor, loss: fx.Node, forward: Any, greatest: fx.Node, log_total: fx.Node) -> None:
    """Gives the loss a single class: the log-probability of each row's target."""
    add, given = partial(editor.add, loss), arguments_of(loss)
    targets = editor.converted(loss, given["target"], torch.int64)
    is_ignored = add(aten.eq.Scalar, targets, given["ignore_index"])
    classes = add(aten.unsqueeze.default, add(aten.masked_fill.Scalar, targets, is_ignored, 0), 1)
    picked = add(aten.gather.default, _as_stored(editor, loss, forward.args[0]), 1, classes)
    for like in (forward.args[0], greatest):
        picked = editor.converted(loss, picked, like.meta["val"].dtype)
    picked = add(aten.sub.Tensor, add(aten.sub.Tensor, picked, greatest), log_total)
    for like in (forward, given["self"]):
        picked = editor.converted(loss, picked, like.meta["val"].dtype)
    loss.args = (picked, editor.converted(loss, is_ignored, torch.int64), None, given["reduction"], 1)


def _as_stored(editor: Editor, before: fx.Node, logits: Any) -> Any:
    """The logits before they were widened. What a gather reads must be in memory."""
    if logits.target in RESHAPES:
        source = _unconverted(logits.args[0])
        if source.meta["val"].is_contiguous():
            return editor.add(before, aten.view.default, source, logits.args[1])
    return _unconverted(logits)


def _parts(editor: Editor, before: fx.Node, logits: fx.Node) -> tuple[fx.Node, fx.Node, fx.Node]:
    """The log-probabilities are the first of these less the other two."""
    add = partial(editor.add, before)
    wide = editor.converted(before, logits, torch.promote_types(logits.meta["val"].dtype, torch.float32))
    greatest = add(aten.amax.default, wide, [1], True)
    total = add(aten.sum.dim_IntList, add(aten.exp.default, add(aten.sub.Tensor, wide, greatest)), [1], True)
    return wide, greatest, add(aten.log.default, total)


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
