"""Sums, extremes, variances and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._builder import Builder, Value
from .promotion import opmath, promoted
from .registry import translates


def reduction(
    mode: str, b: Builder, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    # On the CPU, PyTorch's mean of 16 bits is a float's, rounded in the end.
    is_rounded_late = mode == "avg" and b.device.type == "cpu" and x.dtype != b.spec().dtype
    [x] = promoted(b, x, dtype=opmath(b.spec().dtype) if is_rounded_late else None)
    return b.reshape(b.reduce(mode, x, dim or range(len(x.shape))), b.spec().shape)


for names, mode in {
    "sum sum.dim_IntList": "add",
    "mean mean.dim": "avg",
    "amax max": "max",
    "amin min": "min",
    "prod": "mul",
}.items():
    translates(names)(partial(reduction, mode))


@translates("prod.dim_int")
def product(b: Builder, x: Value, dim: int, keepdim: bool = False, dtype: Any = None) -> Value:
    return reduction("mul", b, x, [dim])


@translates("any any.dim any.dims all all.dim all.dims")
def quantifier(b: Builder, x: Value, dim: Sequence[int] | int | None = None, keepdim: bool = False) -> Value:
    axes = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    return b.reshape(b.reduce("max" if "any" in b.operation else "min", b.cast(x, torch.bool), axes), b.spec().shape)


@translates("linalg_vector_norm")
def vector_norm(
    b: Builder, x: Value, order: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    axes, modes = dim or range(x.rank), {1: "norm1", 2: "norm2", math.inf: "amax"}
    if order in modes:
        norm = b.reduce(modes[order], x, axes)
    elif order == -math.inf:
        norm = b.reduce("min", b.map("abs", x), axes)
    elif order == 0:
        norm = b.reduce("add", b.compare("neq", x, 0), axes)
    else:
        norm = b.apply("pow", b.reduce("add", b.apply("pow", b.map("abs", x), float(order)), axes), 1 / order)
    return b.reshape(norm, b.spec().shape)


@translates("logsumexp")
def logsumexp(b: Builder, x: Value, dim: Sequence[int], keepdim: bool = False) -> Value:
    [x], axes = promoted(b, x), dim or range(x.rank)
    greatest = b.reduce("max", x, axes)
    shift = b.where(b.compare("eq", b.map("abs", greatest), math.inf), 0.0, greatest)
    total = b.reduce("add", b.map("exp", b.map("sub", x, shift)), axes)
    return b.reshape(b.map("add", b.map("log", total), shift), b.spec().shape)


@translates("cumsum")
def cumsum(b: Builder, x: Value, dim: int, dtype: Any = None) -> Value:
    x, axis = b.with_axis(promoted(b, x)[0], dim)
    sums = b.new(x.shape)
    b.add("cumsum", x=x, axis=axis, y=sums)
    return b.reshape(sums, b.spec().shape)


@translates("var_mean.correction")
def var_mean(
    b: Builder, x: Value, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    axes = dim or range(len(x.shape))
    mean = b.reduce("avg", x, axes)
    deviation = b.map("sub", x, mean)
    lost = 1 if correction is None else int(correction) if correction % 1 == 0 else correction
    count = math.prod(x.shape[axis] for axis in axes if x.shape) - lost
    variance = b.map("div", b.reduce("add", b.map("mul", deviation, deviation), axes), max(count, 0))
    return [b.reshape(result, b.spec().shape) for result in (variance, mean)]


@translates("var.correction")
def var(b: Builder, *arguments: Any, **keywords: Any) -> Any:
    return var_mean(b, *arguments, **keywords)[0]


@translates("std.correction")
def std(b: Builder, *arguments: Any, **keywords: Any) -> Value:
    return b.map("sqrt", var(b, *arguments, **keywords))


@translates("std_mean.correction")
def std_mean(b: Builder, *arguments: Any, **keywords: Any) -> list[Value]:
    variance, mean = var_mean(b, *arguments, **keywords)
    return [b.map("sqrt", variance), mean]


@translates("_softmax")
def softmax(b: Builder, x: Value, dim: int, half_to_float: bool = False) -> Value:
    powers = b.map("exp", b.map("sub", x, b.reduce("max", x, [dim])))
    return b.map("div", powers, b.reduce("add", powers, [dim]))


@translates("_safe_softmax")
def safe_softmax(b: Builder, x: Value, dim: int, dtype: Any = None) -> Value:
    [x] = promoted(b, x)
    greatest = b.reduce("max", x, [dim])
    powers = b.map("exp", b.map("sub", x, greatest))
    return b.where(b.compare("eq", greatest, -math.inf), 0.0, b.map("div", powers, b.reduce("add", powers, [dim])))


@translates("_softmax_backward_data")
def softmax_backward(b: Builder, gradient: Value, result: Value, dim: int, input_dtype: Any) -> Value:
    return b.map("mul", b.map("sub", gradient, b.reduce("add", b.map("mul", gradient, result), [dim])), result)


@translates("_log_softmax")
def log_softmax(b: Builder, x: Value, dim: int, half_to_float: bool) -> Value:
    shifted = b.map("sub", x, b.reduce("max", x, [dim]))
    return b.map("sub", shifted, b.map("log", b.reduce("add", b.map("exp", shifted), [dim])))


@translates("_log_softmax_backward_data")
def log_softmax_backward(b: Builder, gradient: Value, result: Value, dim: int, input_dtype: Any) -> Value:
    return b.map("sub", gradient, b.map("mul", b.map("exp", result), b.reduce("add", gradient, [dim])))
