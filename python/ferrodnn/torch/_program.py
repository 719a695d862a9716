"""A graph of ATen operations, planned anew for each set of sizes that it meets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from ._cache import Recent
from ._partition import Role, partition
from ._shapes import Symbols

__all__ = ["Program", "Role"]

MOST_SIZES = 32


class Program:
    """What AOTAutograd calls with a list of the inputs."""

    def __init__(self, module: fx.GraphModule, role: Role) -> None:
        self._module, self._role, self._symbols = module, role, Symbols(module.graph)
        self._by_sizes: Recent[Callable[..., Any]] = Recent(MOST_SIZES)
        self._boxed_call = True  # on the instance, from which wrappers copy it

    def __call__(self, arguments: list[Any]) -> Any:
        # DistributedDataParallel tries each part of a model on tensors without memory.
        if isinstance(next((it for it in arguments if isinstance(it, torch.Tensor)), None), FakeTensor):
            return self._module(*arguments)
        sizes = self._symbols.values(arguments)
        run = self._by_sizes.get(sizes, lambda: partition(self._module, self._symbols.substitute(sizes), self._role))
        return run(arguments)
