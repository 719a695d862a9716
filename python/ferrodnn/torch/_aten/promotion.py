"""PyTorch's rules for the type that an operation works in, and for converting to it."""

from __future__ import annotations

import math
import platform
from typing import Any

import torch

from .._builder import Builder, Operand, Value, require
from .._dims import Dim, value_of

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def common_type(*operands: Operand) -> torch.dtype:
    """Numbers, and tensors without axes, count only with their category."""

    def like(x: Operand) -> Any:
        return torch.empty(x.shape and (1,), dtype=x.dtype, device="meta") if isinstance(x, Value) else value_of(x)

    return torch.result_type(like(operands[0]), like(operands[-1]))


def opmath(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch's kernels keep their parameters."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def promoted(b: Builder, *operands: Operand, dtype: torch.dtype | None = None) -> list[Any]:
    """The operands in one type, by default the result's, which the node goes on to work in."""
    dtype = dtype or b.spec().dtype
    given = [_sized(b, x) for x in operands]
    results = [converted(b, x, dtype) if isinstance(x, Value) else number(x, dtype) for x in given]
    b.compute_in(dtype)
    return results


def _sized(b: Builder, x: Any) -> Any:
    """A size stays open only as a tensor."""
    return b.constant(x, torch.int64) if isinstance(x, Dim) else x  # type: ignore[arg-type]


def number(x: float, dtype: torch.dtype) -> float:
    """What a Python number becomes in a type."""
    require(not isinstance(x, complex), "it has a complex number")
    if dtype == torch.bool:
        return int(bool(x))
    if dtype.is_floating_point:
        return torch.tensor(x, dtype=torch.float64, device="cpu").to(dtype).item()
    require(math.isfinite(x), f"{x} is no integer")
    limits = torch.iinfo(dtype)
    return (int(x) - limits.min) % (1 << limits.bits) + limits.min


def converted(b: Builder, x: Value, dtype: torch.dtype) -> Value:
    """`x.to(dtype)`. C++ leaves open what a float out of range becomes, so that follows each processor's instruction."""
    if dtype.is_floating_point or dtype == torch.bool or not x.dtype.is_floating_point:
        return b.cast(x, dtype)
    integer = torch.int64 if dtype in (torch.int64, torch.uint8) else torch.int32
    result, least = b.cast(x, integer), torch.iinfo(integer).min
    if b.device.type == "cpu" and IS_X86:
        is_defined = b.compare("lt", b.map("abs", x, dtype=x.dtype), -float(least))
    elif b.device.type == "cuda" and (x.dtype == torch.float64 or integer == torch.int64):
        is_defined = b.compare("eq", x, x)
    else:
        return b.cast(result, dtype)
    return b.cast(b.map("binary_select", result, least, is_defined, dtype=integer), dtype)
