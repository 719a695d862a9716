"""Fused attention, in the form to which `_rewrites.attention` brings all of PyTorch's."""

from __future__ import annotations

from typing import Any

from .._builder import Builder, Value
from .creation import seed_at
from .registry import translates


def scores(
    b: Builder, mask: Value | None, seeds: Value | None, index: int, dropout: float, is_causal: bool, scale: Any
) -> dict[str, Any]:
    stream = {"dropout_probability": dropout, **seed_at(b, seeds, index)} if seeds else {}
    return {"causal_mask": is_causal, "attn_mask": mask, "scale": None if scale is None else float(scale), **stream}


@translates("ferrodnn::attention")
def attention(b: Builder, order: Any, q: Value, k: Value, v: Value, *options: Any) -> list[Value | None]:
    """PyTorch lays the result out so that the heads can be merged without a copy."""
    o, stats = b.new(b.spec().shape, b.spec().strides, q.dtype), b.specs[1] and b.new(b.spec(1).shape)
    b.add("sdpa", q=q, k=k, v=v, o=o, stats=stats, **scores(b, *options))
    return [o, stats]


@translates("ferrodnn::attention_backward")
def attention_backward(b: Builder, d_o: Value, o: Value, stats: Value, *arguments: Any) -> list[Value]:
    q, k, v, mask = arguments[:4]
    layouts = [spec.strides if spec else () for spec in b.specs]
    results = {
        name: b.new(x.shape, strides, x.dtype) for name, x, strides in zip(["dq", "dk", "dv"], [q, k, v], layouts)
    }
    if b.specs[3]:
        results["dbias"] = b.new(mask.shape)
    b.add("sdpa_backward", d_o=d_o, q=q, k=k, v=v, o=o, stats=stats, **results, **scores(b, *arguments[3:]))
    return list(results.values())
