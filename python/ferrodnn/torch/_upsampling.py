"""Keeps AOTAutograd from taking upsampling apart, which it does before it looks at a backend's decompositions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size

from ._aten.resizing import MODES

KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


def _with_sizes(operation: Any, x: Tensor, size: Sequence[int] | None, *options: Any) -> Any:
    """What the `vec` overloads do in C++, where they would fix the sizes."""
    *align_corners, scales = options
    return operation(x, upsample_compute_output_size(x.shape, size, scales), *align_corners, *(scales or ()))


@contextmanager
def whole_upsampling() -> Iterator[None]:
    packets = [getattr(torch.ops.aten, name) for name in MODES]
    saved = {overload: dict(overload.py_kernels) for packet in packets for overload in (packet.default, packet.vec)}
    try:
        for packet in packets:
            _set(packet.default, {key: it for key, it in saved[packet.default].items() if key not in KEYS})
            _set(packet.vec, saved[packet.vec] | dict.fromkeys(KEYS, partial(_with_sizes, packet.default)))
        yield
    finally:
        for overload, kernels in saved.items():
            _set(overload, kernels)


def _set(overload: Any, kernels: dict[Any, Any]) -> None:
    overload.py_kernels = kernels
    overload._dispatch_cache.clear()
