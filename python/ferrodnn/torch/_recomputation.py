"""What a backward graph may compute again, in place of having it saved."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

aten = torch.ops.aten


def split_joint(joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """PyTorch's partition into a forward and a backward graph, in which nothing comes out otherwise the second time."""
    _save_what_is_compared(joint.graph, num_fwd_outputs)
    while True:
        graphs = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
        forward, backward = (_draws(module.graph) for module in graphs)
        repeated = [node for name, node in _draws(joint.graph).items() if name in forward and name in backward]
        unmarked = [node for node in repeated if node.meta.get("recompute") != CheckpointPolicy.MUST_RECOMPUTE]
        if not unmarked:
            return graphs
        # The partitioner replays the generator's state only for draws that carry this mark.
        for node in unmarked:
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
            node.meta.setdefault("ac_graph_id", 0)


def _draws(graph: fx.Graph) -> dict[str, fx.Node]:
    return {
        node.name: node for node in graph.nodes if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    }


def _save_what_is_compared(joint: fx.Graph, visible_outputs: int) -> None:
    """The gradient of an extreme goes where the input equals it.

    Computed again in another kernel, that input may have another order of sums, or be rounded at other places.
    """
    results: Any = joint.output_node().args[0]
    forward = _ancestors([it for it in results[:visible_outputs] if isinstance(it, fx.Node)], frozenset())
    comparisons = [node for node in joint.find_nodes(op="call_function", target=aten.eq.Tensor) if node not in forward]
    for node in _ancestors(comparisons, forward) & forward:
        if node.op == "call_function" and isinstance(node.meta.get("val"), torch.Tensor):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _ancestors(nodes: list[fx.Node], boundary: frozenset[fx.Node]) -> frozenset[fx.Node]:
    """The nodes and all that they come from, without looking behind the boundary."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [] if node in boundary else node.all_input_nodes
    return frozenset(found)
