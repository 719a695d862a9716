"""The grouped matrix products of a mixture of experts."""

from __future__ import annotations

from typing import Any

import torch

from .._builder import Builder, Value, require
from .arrangement import pad
from .registry import translates


def starts(b: Builder, ends: Value) -> Value:
    [count] = ends.shape
    return b.reshape(b.narrow(pad(b, b.cast(ends, torch.int32), [1], [0]), 0, 0, count), [count, 1, 1])


def in_groups(b: Builder, rows: Value, ends: Value) -> Value:
    """Zeros for the rows after the last group, which ferrodnn's last group would take in."""
    is_grouped = b.compare("lt", b.positions(rows.shape[0], 0, 2), b.narrow(ends, 0, ends.shape[0] - 1, 1))
    return b.where(is_grouped, rows, 0.0, rows.dtype)


def routed(b: Builder, rows: Value, weights: Value, ends: Value) -> Value:
    product = b.new([1, rows.shape[0], weights.shape[2]], dtype=rows.dtype)
    tokens = b.reshape(rows, [1, *rows.shape])
    b.add("moe_grouped_matmul", token=tokens, weight=weights, first_token_offset=starts(b, ends), output=product)
    return b.reshape(product, product.shape[1:])


def segmented(b: Builder, left: Value, right: Value, ends: Value) -> Value:
    """For each group of rows, `left.T @ right`."""
    products = b.new([*ends.shape, left.shape[1], right.shape[1]], dtype=left.dtype)
    left, right = (b.reshape(in_groups(b, it, ends), [1, *it.shape]) for it in (left, right))
    b.add("moe_grouped_matmul_bwd", token=left, doutput=right, first_token_offset=starts(b, ends), dweight=products)
    return products


@translates("_grouped_mm")
def grouped_matmul(
    b: Builder, left: Value, right: Value, offs: Value | None = None, bias: Value | None = None, out_dtype: Any = None
) -> Value:
    """PyTorch leaves open what lies after the last group."""
    require(bias is None, "it has a bias")
    if offs is None:
        product = b.new(b.spec().shape)
        b.add("matmul", a=left, b=right, c=product)
        return product
    if right.rank == 3:
        return routed(b, left, right, offs)
    if left.rank == 3:
        return b.permute(routed(b, b.permute(right, [1, 0]), b.permute(left, [0, 2, 1]), offs), [1, 0])
    return segmented(b, b.permute(left, [1, 0]), right, offs)


# What Hugging Face's models call in place of `_grouped_mm` when they are compiled in another type than bfloat16.


@translates("transformers::grouped_mm_fallback")
def zero_filled(b: Builder, rows: Value, weights: Value, ends: Value) -> Value:
    return in_groups(b, routed(b, rows, weights, ends), ends)


@translates("transformers::grouped_mm_fallback_backward")
def zero_filled_backward(b: Builder, rows: Value, weights: Value, ends: Value, dy: Value) -> list[Value]:
    return [zero_filled(b, dy, b.permute(weights, [0, 2, 1]), ends), segmented(b, rows, dy, ends)]
