"""The operations on lists with which optimizers work, one tensor at a time, so that a whole step fuses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

SAME_NAME = """abs add ceil clamp_max clamp_min cos div erf exp expm1 floor frac lerp log log10 log1p log2 max mul neg pow
reciprocal round rsqrt sigmoid sign sin sqrt sub tan tanh trunc"""

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in SAME_NAME.split()},
    "addcmul": lambda x, first, second, value=1: torch.addcmul(x, first, second, value=value),
    "addcdiv": lambda x, first, second, value=1: torch.addcdiv(x, first, second, value=value),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "copy": aten.copy.default,
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> list[Tensor]:
    count = next(len(it) for it in arguments if isinstance(it, list | tuple))
    lists = [it if isinstance(it, list | tuple) else [it] * count for it in arguments]
    return [function(*each, **keywords) for each in zip(*lists, strict=True)]


DECOMPOSITIONS = {
    getattr(packet, overload): partial(_for_each, function)
    for name, function in FUNCTIONS.items()
    for packet in [getattr(aten, f"_foreach_{name}")]
    for overload in packet.overloads()
    # There the factors are in a tensor that the host reads.
    if not overload.endswith("out") and not (name.startswith("addc") and overload == "Tensor")
}
