"""Sums, extremes, variances and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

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


for names, mode in {"sum sum.dim_IntList": "add", "mean mean.dim": "avg", "amax": "max", "amin": "min"}.items():
    translates(names)(partial(reduction, mode))


@translates("var_mean.correction")
def var_mean(
    b: Builder, x: Value, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    axes = dim or range(len(x.shape))
    mean = b.reduce("avg", x, axes)
    deviation = b.map("sub", x, mean)
    count = math.prod(x.shape) // math.prod(mean.shape) - (1 if correction is None else correction)
    variance = b.map("div", b.reduce("add", b.map("mul", deviation, deviation), axes), float(max(count, 0)))
    return [b.reshape(result, b.spec().shape) for result in (variance, mean)]


@translates("var.correction")
def var(b: Builder, *arguments: Any, **keywords: Any) -> Any:
    return var_mean(b, *arguments, **keywords)[0]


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
