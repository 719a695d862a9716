"""A traced graph in the form that AOTAutograd's cache can write and read."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._inductor.output_code import OutputCode
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils._python_dispatch import _disable_current_modes

from ._options import Role
from ._precision import following_tf32_flags
from ._shapes import describe


class Traced(OutputCode):
    """Runs the graph. Only the graph is saved: translating and planning it take little beside tracing."""

    def __init__(self, module: fx.GraphModule, role: Role) -> None:
        describe(module.graph)
        self._boxed_call = True  # on the instance, from which wrappers copy it
        self._start(module, role)

    def _start(self, module: fx.GraphModule, role: Role) -> None:
        self._source, self._run = (module, role), following_tf32_flags(module, role)

    def __call__(self, inputs: Any) -> Any:
        return self._run(inputs)

    def prepare_for_serialization(self) -> None:
        """PyTorch calls this on a copy."""
        file = io.BytesIO()
        try:
            with _disable_current_modes():
                _Pickler(file).dump(self._source)
        except (pickle.PicklingError, TypeError, AttributeError) as reason:
            raise BypassAOTAutogradCache(str(reason)) from reason
        self._saved = file.getvalue()
        del self._source, self._run

    def post_compile(self, *_: Any, **__: Any) -> None:
        """PyTorch calls this on what it has read, and traces after all if it fails."""
        with _disable_current_modes():
            self._start(*pickle.loads(vars(self).pop("_saved")))


@dataclass
class _Name:
    """Stands for a node among another's arguments."""

    text: str


class _Pickler(pickle.Pickler):
    """A `GraphModule` would pickle as its code, without the tensors of its nodes, and be traced when it is read."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, fx.GraphModule):
            nodes = [(it.op, it.name, it.target, it.args, it.kwargs, it.meta.get("traced")) for it in value.graph.nodes]
            names = [it.target for it in value.graph.nodes if it.op == "get_attr"]
            return _module, (nodes, {name: reduce(getattr, name.split("."), value) for name in names})
        if isinstance(value, fx.Node):
            return _Name, (value.name,)
        if isinstance(value, OpOverload | OpOverloadPacket):
            return _operation, (str(value),)
        if isinstance(value, HigherOrderOperator):
            return _operation, (f"{value.namespace}.{value.name()}",)
        if isinstance(value, FakeTensor | torch.SymInt | torch.SymFloat | torch.SymBool):
            raise pickle.PicklingError(f"a {type(value).__name__} has no meaning in another process")
        return NotImplemented


def _operation(path: str) -> Any:
    return reduce(getattr, path.split("."), torch.ops)


def _module(nodes: list[tuple[Any, ...]], attributes: dict[str, Any]) -> fx.GraphModule:
    graph = fx.Graph()
    made: dict[str, fx.Node] = {}
    for op, name, target, *arguments, traced in nodes:
        args, kwargs = fx.node.map_aggregate(
            tuple(arguments), lambda it: made[it.text] if isinstance(it, _Name) else it
        )
        made[name] = graph.create_node(op, target, args, kwargs, name)
        made[name].meta["traced"] = traced
    return _LazyGraphModule(attributes, graph)  # its code is seldom needed
