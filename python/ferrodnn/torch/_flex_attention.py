"""`flex_attention` in terms of ordinary operations, before autograd, which then derives its backward pass."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

from ._rewrites.editing import is_taken, layout_of, present
from ._rewrites.operations import attention


def inline_flex_attention(module: fx.GraphModule, device: torch.device | None) -> None:
    """Changes the graph that Dynamo captured, and those inside it."""
    for owner in [it for it in module.modules() if isinstance(it, fx.GraphModule)]:
        for node in [it for it in owner.graph.nodes if it.target is torch.ops.higher_order.flex_attention]:
            q, k, v, score_mod, block_mask, scale, _, score_buffers, mask_buffers = node.args
            is_fused = _only_adds(getattr(owner, score_mod.target).graph) and not _are_statistics_used(node)
            is_fused &= all(is_taken(x.meta["example_value"], device) for x in (q, k, v))
            functions = (score_mod, score_buffers, block_mask[-1], mask_buffers)
            with owner.graph.inserting_before(node):
                inlined = owner.graph.call_function(_fused if is_fused else _written_out, (q, k, v, scale, *functions))
            node.replace_all_uses_with(inlined, propagate_meta=True)
            owner.graph.erase_node(node)
            owner.recompile()


def _only_adds(score_mod: fx.Graph) -> bool:
    """Whether the result is the score, plus terms that do not depend on it."""
    node = next(iter(score_mod.nodes))
    while len(node.users) == 1:
        [user] = node.users
        is_term = user.target is operator.add or (user.target is operator.sub and user.args[0] is node)
        if not is_term or user.args.count(node) != 1:
            return bool(user.op == "output")
        node = user
    return False


def _are_statistics_used(node: fx.Node) -> bool:
    return any(user.target is not operator.getitem or (user.args[1] != 0 and user.users) for user in node.users)


def _everywhere(
    function: Callable[..., Tensor], q: Tensor, k: Tensor, buffers: Sequence[Any], *score: Tensor
) -> Tensor:
    """The function of batch, head, query and key, with size 1 on the axes that it ignores."""
    positions = [torch.arange(size, device=q.device) for size in (*q.shape[:3], k.shape[2])]
    for axis in reversed(range(4)):
        mapped = [0 if it.dim() else None for it in score] + [0 if at == axis else None for at in range(4)]
        function = torch.vmap(function, (*mapped, *[None] * len(buffers)))
    with TransformGetItemToIndex():
        result = function(*score, *positions, *buffers)
    return result[tuple(slice(1) if present(stride) == 0 else slice(None) for stride in result.stride())]


def _operands(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    """In autocast's type, and with a batch of keys for each batch of queries."""
    is_cast = torch.is_autocast_enabled(q.device.type) and q.dtype != torch.float64
    dtype = torch.get_autocast_dtype(q.device.type) if is_cast else q.dtype
    return [x.to(dtype).expand(q.shape[0], -1, -1, -1) for x in (q, k, v)]


def _repeated(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[1] == heads else x[:, :, None].expand(-1, -1, heads // x.shape[1], -1, -1).flatten(1, 2)


def _layout_of_result(q: Tensor) -> list[int]:
    """Dynamo has traced what follows for a result whose axes lie as the queries' do."""
    return [*(axis for axis in layout_of(q) if axis != 3), 3]


def _laid_out_as(q: Tensor, o: Tensor) -> Tensor:
    order = _layout_of_result(q)
    return o.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])


def _fused(q: Tensor, k: Tensor, v: Tensor, scale: float, *functions: Any) -> tuple[Tensor, None, None]:
    (score_mod, score_buffers, mask_mod, mask_buffers), (q, k, v) = functions, _operands(q, k, v)
    zero = torch.zeros([], dtype=torch.promote_types(q.dtype, torch.float32), device=q.device)
    bias, is_seen = _everywhere(score_mod, q, k, score_buffers, zero), _everywhere(mask_mod, q, k, mask_buffers)
    mask = torch.where(is_seen, bias, -math.inf)
    return attention(_layout_of_result(q), q, k, v, mask, None, 0, 0.0, False, scale)[0], None, None


def _written_out(q: Tensor, k: Tensor, v: Tensor, scale: float, *functions: Any) -> tuple[Tensor, Tensor, Tensor]:
    (score_mod, score_buffers, mask_mod, mask_buffers), (q, k, v) = functions, _operands(q, k, v)
    wide, heads = torch.promote_types(q.dtype, torch.float32), q.shape[1]
    with torch.autocast(q.device.type, enabled=False):
        scores = q.to(wide) @ _repeated(k, heads).to(wide).transpose(2, 3) * scale
        scores = _everywhere(score_mod, q, k, score_buffers, scores)
        scores = torch.where(_everywhere(mask_mod, q, k, mask_buffers), scores, -math.inf)
        o = torch.ops.aten._safe_softmax(scores, -1).to(q.dtype) @ _repeated(v, heads)
        greatest = scores.detach().amax(-1)
        is_blind = greatest == -math.inf  # such a row has no gradient
        logsumexp = scores.masked_fill(is_blind[..., None], 0).logsumexp(-1).masked_fill(is_blind, -math.inf)
    return _laid_out_as(q, o), logsumexp / math.log(2), greatest / math.log(2)
