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
from torch._export.utils import _collect_all_valid_cia_ops_for_aten_namespace
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._aten.resizing import MODES

KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


def _with_sizes(operation: Any, decomposition: Any, x: Tensor, size: Sequence[int] | None, *options: Any) -> Any:
    """What the `vec` overloads do in C++, where they would fix the sizes."""
    if statically_known_true(x.numel() == 0):
        return decomposition(x, size, *options)  # some shape rules fail on an empty batch
    *align_corners, scales = options
    return operation(x, upsample_compute_output_size(x.shape, size, scales), *align_corners, *(scales or ()))


def _shape_of_gradient(name: str, dy: Tensor, size: Sequence[int], shape: Sequence[int], *_: Any) -> Tensor:
    """PyTorch's rules for most of these gradients take no symbolic sizes."""
    layout = suggest_memory_format(dy) if "bilinear" in name else torch.contiguous_format
    return torch.empty(shape, dtype=dy.dtype, device=dy.device, memory_format=layout)


def _kernels(name: str) -> dict[Any, dict[Any, Any]]:
    """The Python kernels that the overloads of one kind of upsampling are to have."""
    forward, backward = getattr(torch.ops.aten, name), getattr(torch.ops.aten, f"{name}_backward").default
    with_sizes = partial(_with_sizes, forward.default, forward.vec.py_kernels[DispatchKey.Autograd])
    return {
        forward.default: {key: kernel for key, kernel in forward.default.py_kernels.items() if key not in KEYS},
        forward.vec: forward.vec.py_kernels | dict.fromkeys(KEYS, with_sizes),
        backward: {DispatchKey.Meta: partial(_shape_of_gradient, name)} | backward.py_kernels,
    }


@contextmanager
def whole_upsampling() -> Iterator[None]:
    # PyTorch lists its composite operations once. Listed without these, every later `torch.onnx.export` would fail.
    _collect_all_valid_cia_ops_for_aten_namespace()
    changed = {overload: kernels for name in MODES for overload, kernels in _kernels(name).items()}
    saved = {overload: overload.py_kernels for overload in changed}
    try:
        _set(changed)
        yield
    finally:
        _set(saved)


def _set(kernels: dict[Any, dict[Any, Any]]) -> None:
    for overload, its_own in kernels.items():
        overload.py_kernels = its_own
        overload._dispatch_cache.clear()
