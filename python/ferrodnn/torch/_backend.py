"""From the graph that Dynamo captures to forward and backward graphs of ATen operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.compile_utils import fx_graph_cse
from torch._guards import TracingContext

from ._caching import cached_on_disk
from ._decompositions import DECOMPOSITIONS
from ._flex_attention import inline_flex_attention
from ._options import Options, Role
from ._quantized_weights import note_parts_of_parameters
from ._recomputation import split_joint
from ._rewrites import rewrite
from ._rewrites.editing import device_of
from ._traced import Traced
from ._upsampling import whole_upsampling


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile` calls for `backend="ferrodnn"`."""
    chosen, visible_outputs = Options.of(mode, options or {}), 0
    # Weights change at every step of training.
    role = Role("", options=replace(chosen, freezes=False), name=name or "", is_cut_short=_is_cut_short(module))

    def partition(joint: fx.GraphModule, *arguments: Any, **keywords: Any) -> Any:
        nonlocal visible_outputs
        visible_outputs = keywords["num_fwd_outputs"]
        rewrite(joint)
        return split_joint(joint, *arguments, **keywords)

    def program(graph: fx.GraphModule, kind: str, **particulars: Any) -> Any:
        return Traced(graph, role._replace(kind=kind, **particulars))

    def for_inference(graph: fx.GraphModule, _: Any) -> Any:
        rewrite(graph)
        # Autocast converts a tensor anew for each use. In training the partitioner removes such repeats.
        graph.graph = fx_graph_cse(graph.graph)
        return program(graph, "inference", options=chosen)

    def for_backward(graph: fx.GraphModule, _: Any) -> Any:
        # No saved tensor is overwritten. Unless it knows that, PyTorch refuses `retain_graph`.
        if (context := TracingContext.try_get()) and context.fw_metadata:
            context.fw_metadata.bw_donated_idxs = []
        return program(graph, "backward")

    compile_all = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda graph, _: program(graph, "forward", visible_outputs=visible_outputs),
        bw_compiler=for_backward,
        partition_fn=partition,
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    if chosen.freezes:
        note_parts_of_parameters(example_inputs)
    inline_flex_attention(module, device_of(example_inputs))
    with whole_upsampling(), cached_on_disk(module, example_inputs, role._replace(options=chosen)):
        compiled: Callable[..., Any] = compile_all(module, example_inputs)
    return compiled


def _is_cut_short(module: fx.GraphModule) -> bool:
    """Whether Dynamo ended the graph at something that it cannot capture, such as an LSTM."""
    return bool(getattr(getattr(module, "compile_subgraph_reason", None), "graph_break", False))
