"""New arrays in the caller's own library, and views of a custom operation's operands."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy

from ._devices import torch_name
from ._native import InvalidError
from ._tensor import DTYPE_NAMES

SUB_BYTE_BITS = {"fp4_e2m1": 4, "int4": 4, "fp6_e2m3": 6, "fp6_e3m2": 6}
NUMPY_TYPES = {"float", "half", "double", "boolean", "int8", "uint8", "int32", "int64"}


class Layout(NamedTuple):
    data_type: str
    dims: Sequence[int]
    strides: Sequence[int]

    @property
    def span(self) -> int:
        return 1 + sum((size - 1) * stride for size, stride in zip(self.dims, self.strides))

    def in_whole_bytes(self) -> Layout:
        """Elements that are smaller than a byte are packed in a flat array of bytes."""
        bits = SUB_BYTE_BITS.get(self.data_type)
        return Layout("uint8", [(self.span * bits + 7) // 8], [1]) if bits else self


def library_of(array: object) -> str:
    """Outputs are PyTorch's or CuPy's if an input is, and otherwise NumPy's."""
    for name, class_name in [("torch", "Tensor"), ("cupy", "ndarray")]:
        if name in sys.modules and isinstance(array, getattr(sys.modules[name], class_name)):
            return name
    return "numpy"


def allocator(library: str, device: str, layout: Layout, label: str) -> Callable[[], Any]:
    """A function that makes an uninitialized array."""
    module, (data_type, dims, strides) = sys.modules[library], layout.in_whole_bytes()
    name, span = DTYPE_NAMES.get(data_type, data_type), layout.in_whole_bytes().span
    if library == "torch":
        dtype, place = getattr(module, name), module.device(torch_name(device))
        return partial(module.empty_strided, dims, strides, dtype=dtype, device=place)
    if data_type not in NUMPY_TYPES or (library == "numpy") != (device == "cpu"):
        raise InvalidError(f"{label}: {library} cannot make an array of {data_type} on {device}: pass one yourself")
    dtype = numpy.dtype(name)
    steps = [stride * dtype.itemsize for stride in strides]
    if library == "numpy":
        return lambda: numpy.ndarray(dims, dtype, numpy.empty(span, dtype), 0, steps)
    return lambda: module.ndarray(dims, dtype, module.empty(span, dtype).data, steps)


def view(address: int, layout: Layout, device: str, stream: int) -> Any:
    """NumPy's view of host memory, or one of GPU memory for `torch.as_tensor` and `cupy.asarray`.

    A type that NumPy lacks is shown as its bits.
    """
    layout = layout.in_whole_bytes()
    bits = "uint16" if layout.data_type == "bfloat16" else "uint8"
    dtype = numpy.dtype(
        DTYPE_NAMES.get(layout.data_type, layout.data_type) if layout.data_type in NUMPY_TYPES else bits
    )
    dims, steps = tuple(layout.dims), tuple(stride * dtype.itemsize for stride in layout.strides)
    if device == "cpu":
        memory = (ctypes.c_char * (layout.span * dtype.itemsize)).from_address(address)
        return numpy.ndarray(dims, dtype, memoryview(memory), 0, steps)
    interface = {"shape": dims, "strides": steps, "typestr": dtype.str, "data": (address, False), "version": 3}
    # The interface calls CUDA's default stream 1, and has no name for HIP's.
    default_stream = 1 if device.startswith("cuda") else None
    return SimpleNamespace(__cuda_array_interface__=interface | {"stream": stream or default_stream})
