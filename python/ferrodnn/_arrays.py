"""New arrays in the caller's own library, and views of a custom operation's operands."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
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


@cache
def library_of(kind: type) -> str | None:
    """The library of a type of array, if it is one whose streams and memory pool we can share."""
    for name, class_name in [("torch", "Tensor"), ("cupy", "ndarray")]:
        if name in sys.modules and issubclass(kind, getattr(sys.modules[name], class_name)):
            return name
    return None


def allocator(example: Any, device: str, layout: Layout, label: str) -> Callable[[], Any]:
    """A function that makes an uninitialized array.

    It is PyTorch's or CuPy's if the example is. Otherwise it is NumPy's, or on a GPU that of the example's namespace in
    the array API standard, such as JAX's.
    """
    library, (data_type, dims, strides) = library_of(example.__class__), layout.in_whole_bytes()
    name, span = DTYPE_NAMES.get(data_type, data_type), layout.in_whole_bytes().span
    if library == "torch":
        torch = sys.modules[library]
        place = torch.device(torch_name(device))
        return partial(torch.empty_strided, dims, strides, dtype=getattr(torch, name), device=place)
    if library is None and device != "cpu" and hasattr(example, "__array_namespace__"):
        namespace = example.__array_namespace__()
        if namespace is not numpy and hasattr(namespace, name):
            return partial(namespace.empty, tuple(dims), dtype=getattr(namespace, name), device=example.device)
    if data_type not in NUMPY_TYPES or (library is None) != (device == "cpu"):
        maker = library or ("numpy" if device == "cpu" else type(example).__module__.partition(".")[0])
        raise InvalidError(f"{label}: {maker} cannot make an array of {data_type} on {device}: pass one yourself")
    dtype = numpy.dtype(name)
    steps = [stride * dtype.itemsize for stride in strides]
    if library is None:
        return lambda: numpy.ndarray(dims, dtype, numpy.empty(span, dtype), 0, steps)
    cupy = sys.modules[library]
    return lambda: cupy.ndarray(dims, dtype, cupy.empty(span, dtype).data, steps)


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
