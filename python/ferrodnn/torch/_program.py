"""A graph of ATen operations, translated once for all the sizes that it can be."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from ._dims import Assumptions
from ._folding import fold_conversions
from ._options import Role
from ._partition import partition
from ._shapes import Symbols

MOST_TRANSLATIONS = 32


class Program:
    """What AOTAutograd calls with a list of the inputs."""

    def __init__(self, module: fx.GraphModule, role: Role) -> None:
        self._module, self._role, self._symbols = module, role, Symbols(module.graph)
        self._translations: list[tuple[Assumptions, Callable[[list[Any]], Any]]] = []
        self._lock = threading.Lock()
        self._boxed_call = True  # on the instance, from which wrappers copy it

    def __call__(self, arguments: list[Any]) -> Any:
        # DistributedDataParallel tries each part of a model on tensors without memory.
        if isinstance(next((it for it in arguments if isinstance(it, torch.Tensor)), None), FakeTensor):
            return self._module(*arguments)
        sizes = self._symbols.values(arguments)
        run = self._translation_for(sizes, arguments)
        arguments.append(sizes)
        return run(arguments)

    def _translation_for(self, sizes: tuple[int, ...], arguments: list[Any]) -> Callable[[list[Any]], Any]:
        with self._lock:
            for assumptions, run in self._translations:
                if assumptions.hold_for(sizes):
                    return run
            graph, assumptions = self._symbols.substitute(sizes)
            if self._role.options.freezes:
                fold_conversions(graph, arguments)
            run = partition(self._module, graph, assumptions, self._role)
            self._translations = [(assumptions, run), *self._translations[: MOST_TRANSLATIONS - 1]]
            return run
