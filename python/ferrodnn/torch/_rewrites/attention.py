"""PyTorch's fused attention operations save private state for their backward passes, so each pair becomes ours."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import torch
from torch import fx

from .dropout import Seeds
from .editing import (
    ALIASES,
    RESHAPES,
    Editor,
    are_equal,
    arguments_of,
    behind_aliases,
    is_conversion,
    layout_of,
    present,
    results,
)
from .operations import attention, attention_backward

aten = torch.ops.aten

KERNELS = ["flash_attention", "efficient_attention", "cudnn_attention", "flash_attention_for_cpu"]
FORWARD = [getattr(aten, f"_scaled_dot_product_{kernel}").default for kernel in KERNELS]
BACKWARD = [getattr(aten, f"_scaled_dot_product_{kernel}_backward").default for kernel in KERNELS]


def rewrite_attention(editor: Editor, seeds: Seeds) -> None:
    gradients = defaultdict(list)
    for backward in editor.nodes(*BACKWARD):
        if (statistics := behind_aliases(arguments_of(backward)["logsumexp"])).target is operator.getitem:
            gradients[statistics.args[0]].append(backward)
    for forward in editor.nodes(*FORWARD):
        if _can_replace(editor, forward, gradients[forward]):
            _replace(editor, seeds, forward, gradients[forward])


def _mask(given: dict[str, Any]) -> Any:
    return given.get("attn_mask") or given.get("attn_bias")


def _can_replace(editor: Editor, forward: fx.Node, backwards: list[fx.Node]) -> bool:
    def is_private(node: fx.Node) -> bool:
        return all(user in backwards or (user.target in ALIASES and is_private(user)) for user in node.users)

    given = arguments_of(forward)
    q, k = (given[name].meta["val"] for name in ("query", "key"))
    # This kernel alone counts its diagonal from the last key.
    is_shifted = forward.target is FORWARD[0] and given["is_causal"] and not are_equal(q.shape[2], k.shape[2])
    return (
        all(isinstance(it.meta["val"], torch.Tensor) for it in forward.all_input_nodes)
        and editor.can_take(*forward.all_input_nodes)
        and q.dim() == 4
        and given["dropout_p"] < 1
        and not is_shifted
        and all(map(is_private, results(forward, range(1, len(forward.meta["val"])))))
    )


def _replace(editor: Editor, seeds: Seeds, forward: fx.Node, backwards: list[fx.Node]) -> None:
    given = arguments_of(forward)
    mask, keys = _mask(given), [given["key"], given["value"]]
    if mask and not any(it.users for backward in backwards for it in results(backward, [3])):
        mask = _unexpanded(mask)
    groups = [_unrepeated(it) for it in keys]
    sums = {it: _sum_over_group(it) for backward in backwards for it in results(backward, [1, 2]) if it.users}
    if all(groups) and all(sums.values()):
        keys = [editor.converted(forward, group, like.meta["val"].dtype) for group, like in zip(groups, keys)]
    else:
        sums = {}
    stream = seeds.take(forward) if given["dropout_p"] else (None, 0)
    arguments = (given["query"], *keys, mask, *stream, given["dropout_p"], given["is_causal"], given["scale"])
    ours = editor.add(forward, attention, layout_of(forward.meta["val"][0]), *arguments)
    o, stats = (editor.add(forward, operator.getitem, ours, position) for position in range(2))
    for backward in backwards:
        gradients = editor.add(backward, attention_backward, backward.args[0], o, stats, *arguments)
        for result in [it for it in results(backward, range(4)) if it.users]:
            gradient = editor.add(backward, operator.getitem, gradients, result.args[1])
            if total := sums.get(result):
                gradient = editor.converted(total, gradient, total.meta["val"].dtype)
                editor.replace(total, editor.add(total, aten.unsqueeze.default, gradient, 2))
            else:
                editor.replace(result, gradient)
                gradients.meta["val"] = _with(gradients.meta["val"], result.args[1], gradient.meta["val"])
        editor.erase(backward)
    for result in results(forward, [0]):
        editor.replace(result, o)
    ours.meta["val"] = _with(ours.meta["val"], 0, o.meta["val"])
    editor.erase(forward)


def _with(values: Any, position: Any, value: Any) -> tuple[Any, ...]:
    return (*values[:position], value, *values[position + 1 :])


def _unexpanded(mask: Any) -> Any:
    """The mask before it was padded for alignment and broadcast, neither of which ferrodnn needs."""
    while mask.target is aten.expand.default:
        mask = mask.args[0]
    if mask.target is aten.slice.Tensor and mask.args[0].target is aten.constant_pad_nd.default:
        cut, (unpadded, padding, *_) = arguments_of(mask), mask.args[0].args
        starts_alike = not cut["start"] and cut["step"] == 1 and all(it == 0 for it in padding[::2])
        if starts_alike and are_equal(mask.meta["val"].shape, unpadded.meta["val"].shape):
            return _unexpanded(unpadded)
    return mask


def _unrepeated(heads: Any) -> Any:
    """`x`, if `heads` is `x[:, :, None].expand(..).flatten(1, 2)`, which is what grouped heads mean."""
    node = heads.args[0] if is_conversion(heads) else heads
    if node.target not in RESHAPES:
        return None
    node = node.args[0].args[0] if node.args[0].target is aten.clone.default else node.args[0]
    if node.target is not aten.expand.default:
        return None
    expanded, node = node.meta["val"].shape, node.args[0]
    while node.target in (aten.slice.Tensor, *ALIASES) and are_equal(
        node.meta["val"].shape, node.args[0].meta["val"].shape
    ):
        node = node.args[0]
    if node.target is not aten.unsqueeze.default or node.args[1] != 2 or len(expanded) != 5:
        return None
    x, (batch, groups, repeats, *rest) = node.args[0], expanded
    is_grouped = are_equal([*heads.meta["val"].shape], [batch, groups * repeats, *rest])
    return x if is_grouped and are_equal([*x.meta["val"].shape], [batch, groups, *rest]) else None


def _sum_over_group(gradient: fx.Node) -> fx.Node | None:
    """The node that undoes that repetition in the backward pass, if nothing else reads the gradient."""
    node, shape = gradient, gradient.meta["val"].shape
    while len(node.users) == 1:
        [user], summed = node.users, node.meta["val"].shape
        if user.target is aten.sum.dim_IntList and user.args[1:] == ([2], True) and len(summed) == 5:
            return user if list(map(present, summed[3:])) == list(map(present, shape[2:])) else None
        if not (user.target in (*RESHAPES, aten.clone.default) or is_conversion(user)):
            break
        node = user
    return None
