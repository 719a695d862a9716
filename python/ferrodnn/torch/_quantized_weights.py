"""The plain tensors inside quantized parameters, which a graph is given in place of those, and their layout."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils.weak import WeakIdKeyDictionary

_parts = WeakIdKeyDictionary()


def note_parts_of_parameters(inputs: Iterable[Any]) -> None:
    """Of a graph as Dynamo captured it."""
    for tensor in inputs:
        if isinstance(tensor, torch.nn.Parameter) and is_traceable_wrapper_subclass(tensor):
            _note_parts(tensor)


def _note_parts(wrapper: Any) -> None:
    for name in wrapper.__tensor_flatten__()[0]:
        part = getattr(wrapper, name)
        if is_traceable_wrapper_subclass(part):
            _note_parts(part)
        elif isinstance(part, torch.Tensor):
            _parts[part] = None


def is_parameter(tensor: torch.Tensor) -> bool:
    """Or a part of one."""
    return isinstance(tensor, torch.nn.Parameter) or tensor in _parts


def in_plain_order(packed: torch.Tensor) -> torch.Tensor:
    """The codes of CUDA's `_weight_int4pack_mm`, less 8, as a row of signed nibbles for each column.

    They come as `[tiles of 8 columns, steps along K, 32 lanes, words]`. Lane `4c + q` has column `c`, a word spans 32
    of K, and its nibble `4e + j` is for `k = 8j + 2q + e`.
    """
    tiles, steps, _, words = packed.shape
    pairs = [((packed >> 4 * j & 0xF | packed >> 4 * j + 12 & 0xF0) ^ 0x88).to(torch.uint8) for j in range(4)]
    return torch.stack(pairs, -1).view(tiles, steps, 8, 4, words, 4).permute(0, 2, 1, 4, 5, 3).reshape(8 * tiles, -1)
