"""Uninitialized tensors in one form, which waits for no other tensor and which no report counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions

from .._builder import nested

aten = torch.ops.aten


def _permuted(shape: Sequence[int], order: Sequence[int], **options: Any) -> Any:
    return aten.empty_strided.default(shape, nested(shape, order), **options)


def _empty(shape: Sequence[int], memory_format: Any = None, **options: Any) -> Any:
    is_plain = memory_format in (None, torch.contiguous_format) and options.get("layout") in (None, torch.strided)
    return _permuted(shape, range(len(shape)), **options) if is_plain else NotImplemented


DECOMPOSITIONS: dict[Any, Any] = {
    **get_decompositions([aten.empty_like, aten.new_empty, aten.new_empty_strided]),
    aten.empty_permuted.default: _permuted,
    aten.empty.memory_format: _empty,
}
