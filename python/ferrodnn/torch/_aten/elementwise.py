"""Arithmetic, comparisons, conversions and activations."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import torch

from .._builder import Builder, Operand, Value, require
from .promotion import common_type, converted, number, opmath, promoted
from .registry import translates

SAME_MEANING = {
    **{
        name: name
        for name in ["abs", "ceil", "erf", "exp", "floor", "log", "neg", "reciprocal", "rsqrt", "sin", "sqrt"]
    },
    "maximum": "max_op",
    "minimum": "min_op",
    "relu": "relu_fwd",
    "sigmoid": "sigmoid_fwd",
    "tanh": "tanh_fwd",
    "silu": "swish_fwd",
    "silu_backward": "swish_bwd",
}
COMPARISONS = {"eq": "eq", "ne": "neq", "gt": "gt", "ge": "ge", "lt": "lt", "le": "le"}


def same_meaning(mode: str, b: Builder, *operands: Operand) -> Value:
    return b.map(mode, *promoted(b, *operands))


def predicate(mode: str, b: Builder, *operands: Operand) -> Value:
    return b.map(mode, *promoted(b, *operands, dtype=common_type(*operands)), dtype=torch.bool)


def scaling(mode: str, b: Builder, x: Operand, other: Operand) -> Value:
    return b.map(mode, *with_wide_scalar(b, x, other, on_the_cpu=True))


for names, mode in SAME_MEANING.items():
    translates(names)(partial(same_meaning, mode))
for name, mode in COMPARISONS.items():
    translates(f"{name}.Tensor {name}.Scalar")(partial(predicate, f"cmp_{mode}"))
for name in ["logical_and", "logical_or", "logical_not"]:
    translates(name)(partial(predicate, name))
for name in ["mul", "div"]:
    translates(f"{name}.Tensor {name}.Scalar")(partial(scaling, name))


def with_wide_scalar(b: Builder, x: Operand, other: Operand, on_the_cpu: bool) -> list[Operand]:
    """The promoted operands. Where PyTorch's kernel takes a scalar as a parameter, that is not rounded to 16 bits."""
    dtype, is_cpu = b.spec().dtype, b.device.type == "cpu"
    if is_cpu:
        is_wide = [False, on_the_cpu and (not isinstance(other, Value) or math.prod(other.shape) == 1)]
    else:
        is_wide = [not isinstance(it, Value) for it in (x, other)]
    types = [
        opmath(dtype) if wide and getattr(it, "dtype", None) != dtype else dtype
        for it, wide in zip((x, other), is_wide)
    ]
    return [promoted(b, it, dtype=own)[0] for it, own in zip((x, other), types)]


def linear(mode: str, b: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    x, other = with_wide_scalar(b, x, other, on_the_cpu=False)
    dtype = b.spec().dtype
    return b.map(mode, x, b.scaled(other, number(alpha, dtype if b.device.type == "cpu" else opmath(dtype))))


for name in ["add", "sub"]:
    translates(f"{name}.Tensor {name}.Scalar")(partial(linear, name))


@translates("rsub.Tensor rsub.Scalar")
def rsub(b: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return linear("sub", b, other, x, alpha)


@translates("addcmul")
def addcmul(b: Builder, x: Value, first: Value, second: Value, value: float = 1) -> Value:
    x, first, second = promoted(b, x, first, second)
    return b.map("add", x, b.map("mul", b.scaled(first, number(value, opmath(x.dtype))), second))


@translates("pow.Tensor_Scalar")
def power(b: Builder, x: Value, exponent: float) -> Value:
    [x] = promoted(b, x)
    if abs(exponent) == 0.5:
        root = "sqrt" if exponent > 0 else "rsqrt"
        if x.dtype == torch.float16 and b.device.type == "cpu":
            # Here PyTorch calls C's pow, which takes -0 and minus infinity as positive.
            x = b.where(b.compare("eq", x, -math.inf), math.inf, b.map("add", x, 0.0))
        return b.map(root, x)
    require(exponent in (-2, -1, 1, 2, 3, 4), f"the exponent is {exponent}")
    require(exponent > 0 or x.dtype.is_floating_point, "an integer has a negative exponent")
    product = reduce(partial(b.map, "mul"), [x] * int(abs(exponent)))
    return product if exponent > 0 else b.map("reciprocal", product)


@translates("clone _to_copy")
def copy(b: Builder, x: Value, **_: Any) -> Value:
    return converted(b, x, b.spec().dtype)


def filled(b: Builder, value: float) -> Value:
    dtype = b.spec().dtype
    return b.expand(b.constant(number(value, dtype), dtype), b.spec().shape)


@translates("zeros zeros_like new_zeros")
def zeros(b: Builder, *_: Any, **__: Any) -> Value:
    return filled(b, 0)


@translates("ones ones_like new_ones")
def ones(b: Builder, *_: Any, **__: Any) -> Value:
    return filled(b, 1)


@translates("scalar_tensor")
def scalar(b: Builder, value: float, **_: Any) -> Value:
    return filled(b, value)


@translates("tril triu")
def triangle(b: Builder, x: Value, diagonal: int = 0) -> Value:
    rows, columns = (b.map("gen_index", x, dtype=torch.int32, axis=len(x.shape) - back) for back in (2, 1))
    above = b.map("sub", columns, rows, dtype=torch.int32)
    return b.where(b.compare("le" if "tril" in b.operation else "ge", above, diagonal), x, 0)


@translates("where.self")
def where(b: Builder, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return b.where(condition, *promoted(b, chosen, otherwise))


@translates("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(b: Builder, x: Value, mask: Value, value: Operand) -> Value:
    return b.where(mask, *promoted(b, value, x))


@translates("clamp clamp_min")
def clamp(b: Builder, x: Value, min: float | None = None, max: float | None = None) -> Value:
    [x] = promoted(b, x)
    for mode, bound in [("max_op", min), ("min_op", max)]:
        if bound is not None:
            require(not math.isnan(bound), "a bound is NaN, which each of PyTorch's kernels treats in its own way")
            own = number(bound, b.spec().dtype)
            require(b.wide.is_floating_point or own == int(bound), f"{b.spec().dtype} cannot hold the bound {bound}")
            x = b.map(mode, x, own)
    return x


@translates("hardtanh")
def hardtanh(b: Builder, x: Value, low: float = -1, high: float = 1) -> Any:
    return clamp(b, x, low, high)


@translates("hardtanh_backward")
def hardtanh_backward(b: Builder, gradient: Value, x: Value, low: float, high: float) -> Value:
    return b.where(b.compare("ge", x, high), 0.0, b.where(b.compare("le", x, low), 0.0, gradient))


@translates("threshold_backward")
def threshold_backward(b: Builder, gradient: Value, x: Value, threshold: float) -> Value:
    return b.where(b.compare("le", x, number(threshold, opmath(x.dtype))), 0, gradient)


@translates("leaky_relu")
def leaky_relu(b: Builder, x: Value, slope: float = 0.01) -> Any:
    return leaky_relu_backward(b, x, x, slope)


@translates("leaky_relu_backward")
def leaky_relu_backward(b: Builder, gradient: Value, x: Value, slope: float, is_result: bool = False) -> Value:
    return b.where(b.compare("gt", x, 0), gradient, b.scaled(gradient, slope))


@translates("hardsigmoid")
def hardsigmoid(b: Builder, x: Value) -> Value:
    return b.map("div", b.map("min_op", b.map("max_op", b.map("add", x, 3.0), 0.0), 6.0), 6.0)


@translates("hardsigmoid_backward")
def hardsigmoid_backward(b: Builder, gradient: Value, x: Value) -> Value:
    # PyTorch's slope is a float even for doubles.
    return b.where(
        b.compare("lt", b.map("abs", x, dtype=x.dtype), 3), b.scaled(gradient, number(1 / 6, torch.float32)), 0.0
    )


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
