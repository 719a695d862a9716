"""Arithmetic, comparisons, conversions and activations."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import torch

from .._builder import Builder, Operand, Value, require
from .registry import translates

SAME_MEANING = {
    **{
        name: name
        for name in ["abs", "ceil", "erf", "exp", "floor", "log", "neg", "reciprocal", "rsqrt", "sin", "sqrt"]
    },
    "mul.Tensor mul.Scalar": "mul",
    "div.Tensor div.Scalar": "div",
    "maximum": "max_op",
    "minimum": "min_op",
    "relu": "relu_fwd",
    "sigmoid": "sigmoid_fwd",
    "tanh": "tanh_fwd",
    "silu": "swish_fwd",
    "silu_backward": "swish_bwd",
    "logical_and": "logical_and",
    "logical_or": "logical_or",
    "logical_not": "logical_not",
}
COMPARISONS = {"eq": "eq", "ne": "neq", "gt": "gt", "ge": "ge", "lt": "lt", "le": "le"}


def same_meaning(mode: str, b: Builder, *operands: Operand) -> Value:
    return b.map(mode, *operands)


def comparison(mode: str, b: Builder, x: Value, other: Operand) -> Value:
    return b.compare(mode, x, other)


for names, mode in SAME_MEANING.items():
    translates(names)(partial(same_meaning, mode))
for name, mode in COMPARISONS.items():
    translates(f"{name}.Tensor {name}.Scalar")(partial(comparison, mode))


@translates("add.Tensor add.Scalar")
def add(b: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return b.map("add", x, b.scaled(other, alpha))


@translates("sub.Tensor sub.Scalar")
def sub(b: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return b.map("sub", x, b.scaled(other, alpha))


@translates("rsub.Tensor rsub.Scalar")
def rsub(b: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return b.map("sub", other, b.scaled(x, alpha))


@translates("addcmul")
def addcmul(b: Builder, x: Value, first: Value, second: Value, value: float = 1) -> Value:
    return b.map("add", x, b.scaled(b.map("mul", first, second), value))


@translates("pow.Tensor_Scalar")
def power(b: Builder, x: Value, exponent: float) -> Value:
    if abs(exponent) == 0.5:
        return b.map("sqrt" if exponent > 0 else "rsqrt", x)
    require(exponent in (-2, -1, 1, 2, 3, 4), f"the exponent is {exponent}")
    product = reduce(partial(b.map, "mul"), [x] * int(abs(exponent)))
    return product if exponent > 0 else b.map("reciprocal", product)


@translates("clone _to_copy")
def copy(b: Builder, x: Value, **_: Any) -> Value:
    dtype = b.spec().dtype
    require(dtype.is_floating_point or dtype == torch.bool or not x.dtype.is_floating_point, "it truncates floats")
    require((x.dtype, dtype) != (torch.int64, torch.int32), "it wraps integers around")
    return x if x.dtype == dtype else b.map("identity", x, dtype=dtype)


@translates("zeros zeros_like new_zeros")
def zeros(b: Builder, *_: Any, **__: Any) -> Value:
    return b.expand(0, b.spec().shape)


@translates("ones ones_like new_ones")
def ones(b: Builder, *_: Any, **__: Any) -> Value:
    return b.expand(1, b.spec().shape)


@translates("scalar_tensor")
def scalar(b: Builder, number: float, **_: Any) -> Value:
    return b.expand(number, ())


@translates("tril triu")
def triangle(b: Builder, x: Value, diagonal: int = 0) -> Value:
    rows, columns = (b.map("gen_index", x, dtype=torch.int32, axis=len(x.shape) - back) for back in (2, 1))
    above = b.map("sub", columns, rows, dtype=torch.int32)
    return b.where(b.compare("le" if "tril" in b.operation else "ge", above, diagonal), x, 0)


@translates("where.self")
def where(b: Builder, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return b.where(condition, chosen, otherwise)


@translates("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(b: Builder, x: Value, mask: Value, value: Operand) -> Value:
    return b.where(mask, value, x)


@translates("clamp clamp_min")
def clamp(b: Builder, x: Value, min: float | None = None, max: float | None = None) -> Value:
    x = x if min is None else b.map("max_op", x, min)
    return x if max is None else b.map("min_op", x, max)


@translates("hardtanh")
def hardtanh(b: Builder, x: Value, low: float = -1, high: float = 1) -> Any:
    return clamp(b, x, low, high)


@translates("hardtanh_backward")
def hardtanh_backward(b: Builder, gradient: Value, x: Value, low: float, high: float) -> Value:
    return b.where(b.compare("ge", x, high), 0.0, b.where(b.compare("le", x, low), 0.0, gradient))


@translates("threshold_backward")
def threshold_backward(b: Builder, gradient: Value, x: Value, threshold: float) -> Value:
    return b.where(b.compare("le", x, threshold), 0.0, gradient)


@translates("leaky_relu")
def leaky_relu(b: Builder, x: Value, slope: float = 0.01) -> Any:
    return leaky_relu_backward(b, x, x, slope)


@translates("leaky_relu_backward")
def leaky_relu_backward(b: Builder, gradient: Value, x: Value, slope: float, is_result: bool = False) -> Value:
    return b.where(b.compare("gt", x, 0), gradient, b.scaled(gradient, slope))


@translates("hardsigmoid")
def hardsigmoid(b: Builder, x: Value) -> Value:
    return b.map("div", clamp(b, b.map("add", x, 3.0), 0.0, 6.0), 6.0)


@translates("hardsigmoid_backward")
def hardsigmoid_backward(b: Builder, gradient: Value, x: Value) -> Any:
    return hardtanh_backward(b, b.map("div", gradient, 6.0), x, -3, 3)


@translates("hardswish")
def hardswish(b: Builder, x: Value) -> Value:
    return b.map("mul", x, hardsigmoid(b, x))


@translates("hardswish_backward")
def hardswish_backward(b: Builder, gradient: Value, x: Value) -> Value:
    between = b.map("mul", gradient, b.map("add", b.map("div", x, 3.0), 0.5))
    return b.where(b.compare("le", x, -3), 0.0, b.where(b.compare("lt", x, 3), between, gradient))


@translates("gelu")
def gelu(b: Builder, x: Value, approximate: str = "none") -> Value:
    return b.map("gelu_fwd" if approximate == "none" else "gelu_approx_tanh_fwd", x)


@translates("gelu_backward")
def gelu_backward(b: Builder, gradient: Value, x: Value, approximate: str = "none") -> Value:
    return b.map("gelu_bwd" if approximate == "none" else "gelu_approx_tanh_bwd", gradient, x)


@translates("tanh_backward")
def tanh_backward(b: Builder, gradient: Value, result: Value) -> Value:
    return b.map("mul", gradient, b.map("sub", 1.0, b.map("mul", result, result)))


@translates("sigmoid_backward")
def sigmoid_backward(b: Builder, gradient: Value, result: Value) -> Value:
    return b.map("mul", gradient, b.map("mul", result, b.map("sub", 1.0, result)))


@translates("native_dropout_backward")
def dropout_backward(b: Builder, gradient: Value, mask: Value, scale: float) -> Operand:
    return b.scaled(b.map("mul", gradient, mask), scale)
