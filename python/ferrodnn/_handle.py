"""A device with its engines and custom operations."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy

from . import _native
from ._arrays import Layout, view
from ._devices import device_name, find_nvrtc

if TYPE_CHECKING:
    from ._graph import Graph

CustomOperation = Callable[[Sequence[Any], Sequence[Any], bytes], object]
Operand = tuple[int, str, list[int], list[int]]


@dataclass(frozen=True, kw_only=True)
class Knob:
    """A setting of an engine."""

    name: str
    description: str
    default: int | float | str


class Handle:
    """An open device. `Graph.build` shares one for each device; make your own for plugins or private operations.

    If PyTorch is imported, the CPU works on its threads.

    Args:
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"hip"`, `"hip:N"` or a `torch.device`.
        plugins: Engine plugins, or directories of them, beside those in `HIPDNN_PLUGIN_DIR`.
    """

    def __init__(self, device: Any = "cpu", *, plugins: Sequence[str | os.PathLike[str]] = ()) -> None:
        name = device_name(device)
        if name.startswith("cuda"):
            find_nvrtc()
        self._native = _native.Handle(name, [Path(path) for path in listed(plugins)], _openmp())

    @property
    def device(self) -> str:
        """`"cpu"`, `"cuda:N"` or `"hip:N"`."""
        return self._native.device()

    @property
    def engines(self) -> list[str]:
        """The names of its engines."""
        return self._native.engines()

    def knobs(self, graph: Graph, engine: str) -> list[Knob]:
        """What `Graph.build` can set on an engine. It raises `UnsupportedError` if that declines the graph."""
        knobs = self._native.knobs(graph._native, engine)
        return [Knob(name=name, description=description, default=default) for name, description, default in knobs]

    def register(self, custom_op_id: str, function: CustomOperation) -> None:
        """Makes `function(inputs, outputs, payload)` the code behind custom operations with this id.

        It fills the outputs, and returns nothing. On the CPU the operands are NumPy arrays. On a GPU they have a
        `__cuda_array_interface__` that names the stream to work on, and are only valid during the call.
        """
        device = self.device

        def call(inputs: list[Operand], outputs: list[Operand], payload: bytes, stream: int) -> None:
            views = [[view(it[0], Layout(*it[1:]), device, stream) for it in each] for each in (inputs, outputs)]
            # Copies stay valid if the function, or the traceback of its exception, keeps them.
            copies = [[numpy.copy(array) for array in each] for each in views] if device == "cpu" else views
            if function(tuple(copies[0]), tuple(copies[1]), payload) is not None:
                raise TypeError("a custom operation returns nothing: it fills its outputs, as in outputs[0][...] = y")
            for target, result in zip(views[1], copies[1]):
                if result is not target:
                    target[...] = result

        self._native.register(custom_op_id, call)

    def __repr__(self) -> str:
        return f"Handle({self.device!r})"


_lock = threading.Lock()
_shared: dict[tuple[str, object], Handle] = {}
_registered: dict[str, CustomOperation] = {}


def register(custom_op_id: str, function: CustomOperation) -> None:
    """`Handle.register` for the shared handle of every device."""
    with _lock:
        _registered[custom_op_id] = function
        for handle in _shared.values():
            handle.register(custom_op_id, function)


def handle_for(device: Any) -> Handle:
    if isinstance(device, Handle):
        return device
    key = (device_name(device), _openmp())
    with _lock:
        if key not in _shared:
            _shared[key] = Handle(device)
            for custom_op_id, function in _registered.items():
                _shared[key].register(custom_op_id, function)
        return _shared[key]


def listed(items: Any) -> list[Any]:
    """A lone name or path is a list of one, and not of its characters."""
    return [items] if isinstance(items, str | os.PathLike) else list(items)


def _openmp() -> tuple[str, int] | None:
    torch = sys.modules.get("torch")
    return (torch._C.__file__, torch.get_num_threads()) if torch else None
