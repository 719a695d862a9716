"""Ordering a plan's work with that of the libraries that own its arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from ._arrays import library_of
from ._devices import torch_name


def queue(launch: Callable[[int | None], None], arrays: Sequence[Any], device: str, stream: int | None) -> None:
    """Calls `launch` with a stream, so that the arrays are ready in time and their memory is not reused too soon.

    Both libraries hand freed memory straight to the next work on their current stream.
    """
    cupy = sys.modules.get("cupy")
    if not (cupy and any(isinstance(array, cupy.ndarray) for array in arrays)):
        return _queue_with_torch(launch, arrays, device, stream)
    # Exporting an array makes the stream wait for CuPy's, which leaves only the other direction.
    current = cupy.cuda.get_current_stream()
    stream = current.ptr if stream is None else stream
    _queue_with_torch(launch, arrays, device, stream)
    if stream != current.ptr:
        done = cupy.cuda.Event(disable_timing=True)
        cupy.cuda.runtime.eventRecord(done.ptr, stream)
        current.wait_event(done)


def _queue_with_torch(
    launch: Callable[[int | None], None], arrays: Sequence[Any], device: str, stream: int | None
) -> None:
    if stream is not None and (tensors := [it for it in arrays if library_of(it.__class__) == "torch" and it.is_cuda]):
        cuda, device = sys.modules["torch"].cuda, torch_name(device)
        current = cuda.current_stream(device)
        if stream != current.cuda_stream:
            other = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
            other.wait_stream(current)
            for tensor in tensors:
                tensor.record_stream(other)
    launch(stream)
