"""Arithmetic, comparisons, conversions and activations."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import torch

from .._builder import Builder, Operand, Value, require
from .creation import constant
from .promotion import common_type, converted, number, opmath, promoted
from .registry import translates

SAME_MEANING = {
    **{
        name: name
        for name in ["abs", "ceil", "erf", "exp", "floor", "log", "neg", "reciprocal", "rsqrt", "sin", "sqrt", "tan"]
    },
    "maximum": "max_op",
    "minimum": "min_op",
    "relu": "relu_fwd",
    "sigmoid": "sigmoid_fwd",
    "tanh": "tanh_fwd",
    "silu": "swish_fwd",
    "silu_backward": "swish_bwd",
}
FUNCTIONS = {
    **{name: name for name in ["cos", "round", "trunc", "exp2", "expm1", "log1p", "sign", "bitwise_not"]},
    **{f"{name}.Tensor {name}.Scalar": name for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]},
    "sgn": "sign",
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar": "shift_left",
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar": "shift_right",
}
DIVISIONS = {
    "fmod.Tensor fmod.Scalar": "fmod",
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": "remainder",
    "floor_divide": "floor_divide",
}
COMPARISONS = {"eq": "eq", "ne": "neq", "gt": "gt", "ge": "ge", "lt": "lt", "le": "le"}


def same_meaning(mode: str, b: Builder, *operands: Operand) -> Value:
    return b.map(mode, *promoted(b, *operands))


def function(mode: str, b: Builder, *operands: Operand) -> Value:
    dtype = b.spec().dtype
    return b.apply(mode, *promoted(b, *operands), dtype=None if dtype.is_floating_point else dtype)


def division(mode: str, b: Builder, x: Operand, divisor: Operand) -> Value:
    may_raise = not b.wide.is_floating_point and b.device.type == "cpu" and (isinstance(divisor, Value) or not divisor)
    require(not may_raise, "an integer divisor may be 0, for which PyTorch raises an error")
    if mode == "floor_divide" and b.wide.is_floating_point:
        return b.apply(mode, *with_wide_scalar(b, x, divisor, on_the_cpu=True))
    return function(mode, b, x, divisor)


def predicate(mode: str, b: Builder, *operands: Operand) -> Value:
    return b.map(mode, *promoted(b, *operands, dtype=common_type(*operands)), dtype=torch.bool)


def scaling(mode: str, b: Builder, x: Operand, other: Operand) -> Value:
    return b.map(mode, *with_wide_scalar(b, x, other, on_the_cpu=True))


for names, mode in SAME_MEANING.items():
    translates(names)(partial(same_meaning, mode))
for names, mode in FUNCTIONS.items():
    translates(names)(partial(function, mode))
for names, mode in DIVISIONS.items():
    translates(names)(partial(division, mode))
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
        is_wide = [not isinstance(it, Value) or it.tensor.is_runtime_scalar for it in (x, other)]
    types = [
        opmath(dtype) if wide and getattr(it, "dtype", None) != dtype else dtype
        for it, wide in zip((x, other), is_wide)
    ]
    return [promoted(b, it, dtype=own)[0] for it, own in zip((x, other), types)]


@translates("div.Tensor_mode div.Scalar_mode")
def rounded_quotient(b: Builder, x: Operand, divisor: Operand, rounding_mode: str | None) -> Value:
    if rounding_mode is None:
        return scaling("div", b, x, divisor)
    if rounding_mode == "trunc" and b.wide.is_floating_point:
        return b.apply("trunc", b.finish(scaling("div", b, x, divisor), b.spec()))
    return division(f"{rounding_mode}_divide", b, x, divisor)


@translates("logical_xor")
def logical_xor(b: Builder, x: Value, other: Value) -> Value:
    return b.compare("neq", b.cast(x, torch.bool), b.cast(other, torch.bool))


@translates("isnan")
def is_nan(b: Builder, x: Value) -> Value:
    return b.compare("neq", x, x)


@translates("isinf")
def is_infinite(b: Builder, x: Value) -> Value:
    return b.compare("eq", b.map("abs", x, dtype=x.dtype), math.inf)


@translates("isposinf isneginf")
def is_one_infinity(b: Builder, x: Value) -> Value:
    return b.compare("eq", x, math.inf if "pos" in b.operation else -math.inf)


@translates("log2 log10")
def logarithm(b: Builder, x: Value) -> Value:
    # In double, so that a power of the base gives a whole number.
    [x] = promoted(b, x)
    b.compute_in(torch.float64)
    return b.map("div", b.map("log", x), math.log(2 if "log2" in b.operation else 10))


@translates("lerp.Scalar lerp.Tensor")
def lerp(b: Builder, x: Value, end: Value, weight: Operand) -> Value:
    return b.apply("lerp", *promoted(b, x, end), weight)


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


@translates("prims::fma")
def multiply_add(b: Builder, first: Operand, second: Operand, x: Operand) -> Value:
    """What Dynamo makes of an update in place whose factor is a tensor."""
    return b.map("add", b.map("mul", first, second), x)


@translates("addcdiv")
def addcdiv(b: Builder, x: Value, first: Value, second: Value, value: float = 1) -> Value:
    x, first, second = promoted(b, x, first, second)
    return b.map("add", x, b.map("div", b.scaled(first, number(value, opmath(x.dtype))), second))


@translates("pow.Tensor_Tensor pow.Scalar")
def general_power(b: Builder, x: Operand, exponent: Operand) -> Value:
    return function("pow", b, x, exponent)


@translates("pow.Tensor_Scalar")
def power(b: Builder, x: Value, exponent: float) -> Any:
    [x] = promoted(b, x)
    if abs(exponent) == 0.5:
        root = "sqrt" if exponent > 0 else "rsqrt"
        if x.dtype == torch.float16 and b.device.type == "cpu":
            # Here PyTorch calls C's pow, which takes -0 and minus infinity as positive.
            x = b.where(b.compare("eq", x, -math.inf), math.inf, b.map("add", x, 0.0))
        return b.map(root, x)
    require(exponent >= 0 or x.dtype.is_floating_point, "an integer has a negative exponent")
    if exponent not in (-2, -1, 1, 2, 3, 4):
        return general_power(b, x, exponent)
    product = reduce(partial(b.map, "mul"), [x] * int(abs(exponent)))
    return product if exponent > 0 else b.map("reciprocal", product)


@translates("clone _to_copy lift_fresh_copy prims::convert_element_type")
def convert(b: Builder, x: Operand, *_: Any, **__: Any) -> Value:
    return converted(b, x, b.spec().dtype) if isinstance(x, Value) else constant(b, x, b.spec().dtype)


@translates("copy fill.Tensor")
def overwrite(b: Builder, _: Value, source: Operand, non_blocking: bool = False) -> Any:
    return convert(b, source)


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


@translates("clamp_max")
def clamp_max(b: Builder, x: Value, max: float) -> Any:
    return clamp(b, x, None, max)


@translates("clamp.Tensor clamp_min.Tensor")
def clamp_between_tensors(b: Builder, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    for mode, bound in [("max_op", min), ("min_op", max)]:
        x = same_meaning(mode, b, x, bound) if bound else x
    return x


@translates("clamp_max.Tensor")
def clamp_below_tensor(b: Builder, x: Value, max: Value) -> Any:
    return clamp_between_tensors(b, x, None, max)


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
