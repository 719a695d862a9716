"""The plain tensors inside quantized parameters, which a graph is given in place of those."""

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
