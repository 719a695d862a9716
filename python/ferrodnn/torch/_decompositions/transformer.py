"""The fast paths behind which `nn.TransformerEncoder` and `nn.MultiheadAttention` hide in inference."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten

PADDING_MASK = 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if query is key is value:
        projections = F.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        projections = tuple(map(F.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3)))
    q, k, v = (x.view(*x.shape[:2], heads, width // heads).transpose(1, 2) for x in projections)
    is_hidden = None if mask is None else (mask[:, None, None] if mask_type == PADDING_MASK else mask).bool()
    if need_weights:
        scores = (q / math.sqrt(width // heads)) @ k.transpose(2, 3)
        weights = (scores if is_hidden is None else scores.masked_fill(is_hidden, -math.inf)).softmax(-1)
        o, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        o, weights = F.scaled_dot_product_attention(q, k, v, None if is_hidden is None else ~is_hidden), None
        if is_hidden is not None:
            o = torch.where(is_hidden.all(-1, keepdim=True), math.nan, o)  # as the softmax of nothing is
    return F.linear(o.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *arguments: Any) -> Tensor:
    projections, (is_gelu, norms_first, eps), norms = arguments[:4], arguments[4:7], (arguments[7:9], arguments[9:11])
    widening, narrowing, (mask, mask_type) = arguments[11:13], arguments[13:15], (*arguments[15:], None, None)[:2]
    options: Any = (*projections, mask, False, False, mask_type)

    def attend(x: Tensor) -> Any:
        return _attention(x, x, x, width, heads, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        wide = F.linear(x, *widening)
        # On a GPU the fast path takes cuBLASLt's epilogue, which approximates.
        return F.linear(
            F.gelu(wide, approximate="tanh" if x.is_cuda else "none") if is_gelu else F.relu(wide), *narrowing
        )

    for block, (weight, bias) in zip([attend, feed_forward], norms):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [width], weight, bias, eps)
    return x.contiguous()


DECOMPOSITIONS = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
