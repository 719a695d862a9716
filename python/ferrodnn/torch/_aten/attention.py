"""PyTorch's fused attention operations."""

from __future__ import annotations

from typing import Any

from .._builder import Builder, Value, require
from .registry import translates


def scores(dropout: float, is_causal: bool, mask: Value | None, scale: float | None) -> dict[str, Any]:
    require(not dropout, "its dropout draws from PyTorch's generator")
    return {"causal_mask": is_causal, "attn_mask": mask, "scale": None if scale is None else float(scale)}


def attend(b: Builder, q: Value, k: Value, v: Value, keeps_stats: bool, options: dict[str, Any]) -> list[Value]:
    """PyTorch lays the result out so that the heads can be merged without a copy."""
    o, stats = b.new(b.spec().shape, b.spec().strides, q.dtype), b.new((*q.shape[:3], 1)) if keeps_stats else None
    b.add("sdpa", q=q, k=k, v=v, o=o, stats=stats, **options)
    return [o, b.reshape(stats, q.shape[:3])] if stats else [o]


@translates("_scaled_dot_product_flash_attention_for_cpu")
def on_the_cpu(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    return attend(b, q, k, v, b.specs[1] is not None, scores(dropout_p, is_causal, attn_mask, scale))


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def backward_on_the_cpu(
    b: Builder, *arguments: Any, attn_mask: Value | None = None, scale: float | None = None
) -> list[Value]:
    d_o, q, k, v, o, stats, dropout, is_causal = arguments
    layouts = [spec.strides if spec else () for spec in b.specs]
    results = {
        name: b.new(x.shape, strides, x.dtype) for name, x, strides in zip(["dq", "dk", "dv"], [q, k, v], layouts)
    }
    saved = {"q": q, "k": k, "v": v, "o": o, "stats": b.reshape(stats, (*stats.shape, 1))}
    b.add("sdpa_backward", d_o=d_o, **saved, **results, **scores(dropout, is_causal, attn_mask, scale))
    return list(results.values())


# On a GPU, training saves private state of PyTorch's kernels beside the result, so only inference is taken over.


@translates("_scaled_dot_product_flash_attention")
def flash(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *_: Any,
    scale: float | None = None,
) -> list[Value]:
    require(not is_causal or q.shape[2] == k.shape[2], "it is causal, with more or fewer keys than queries")
    return attend(b, q, k, v, False, scores(dropout_p, is_causal, None, scale))


@translates("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def with_a_mask(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    computes_stats: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *_: Any,
    scale: float | None = None,
) -> list[Value]:
    return attend(b, q, k, v, False, scores(dropout_p, is_causal, mask, scale))
