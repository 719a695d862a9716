"""From the graph that Dynamo captures to forward and backward graphs of ATen operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.compile_utils import fx_graph_cse

from ._options import Options
from ._program import Program, Role
from ._recomputation import split_joint

aten = torch.ops.aten


def _dropout(x: Tensor, probability: float, train: bool | None) -> Any:
    """PyTorch draws the mask. That needs nothing from `x`, so it does not cut the graph."""
    if train is False or not 0 < probability < 1:
        return NotImplemented
    mask = aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool, device=x.device), 1 - probability)
    return x * mask * (1 / (1 - probability)), mask


def _batch_norm_backward(*arguments: Any) -> Any:
    """Outside training the saved statistics are unused, and may be empty tensors, which no graph can take."""
    *tensors, mean, _, is_training, eps, wanted = arguments
    if is_training or mean is None:
        return NotImplemented
    return aten.native_batch_norm_backward(*tensors, None, None, False, eps, wanted)


DECOMPOSITIONS: dict[Any, Any] = {
    **get_decompositions([aten.cudnn_batch_norm, aten.cudnn_batch_norm_backward]),
    aten.native_batch_norm_backward.default: _batch_norm_backward,
    aten.native_dropout.default: _dropout,
}


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile` calls for `backend="ferrodnn"`."""
    if mode != "default":
        raise ValueError(f"ferrodnn has no mode {mode!r}, which is Inductor's: leave it out")
    options = options or {}
    if unknown := options.keys() - {"freeze"}:
        raise ValueError(f"ferrodnn has no option {min(unknown)!r}; its only one is 'freeze'")
    visible_outputs = 0
    role = Role("inference", name=name or "", is_cut_short=_is_cut_short(module))

    def partition(*arguments: Any, **keywords: Any) -> Any:
        nonlocal visible_outputs
        visible_outputs = keywords["num_fwd_outputs"]
        return split_joint(*arguments, **keywords)

    def for_inference(graph: fx.GraphModule, _: Any) -> Program:
        # Autocast converts a tensor anew for each use. In training the partitioner removes such repeats.
        graph.graph = fx_graph_cse(graph.graph)
        return Program(graph, role._replace(options=Options(freezes=bool(options.get("freeze")))))

    compile_all = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda graph, _: Program(graph, role._replace(kind="forward", visible_outputs=visible_outputs)),
        bw_compiler=lambda graph, _: Program(graph, role._replace(kind="backward")),
        partition_fn=partition,
        decompositions=DECOMPOSITIONS,
    )
    compiled: Callable[..., Any] = compile_all(module, example_inputs)
    return compiled


def _is_cut_short(module: fx.GraphModule) -> bool:
    """Whether Dynamo ended the graph at something that it cannot capture, such as an LSTM."""
    return bool(getattr(getattr(module, "compile_subgraph_reason", None), "graph_break", False))
