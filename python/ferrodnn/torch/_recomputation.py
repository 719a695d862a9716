"""What a backward graph may compute again, in place of having it saved."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from ._rewrites.editing import Editor

aten = torch.ops.aten


def split_joint(joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """PyTorch's partition into a forward and a backward graph, in which nothing comes out otherwise the second time."""
    _save_what_is_compared(joint.graph, num_fwd_outputs)
    marked: set[fx.Node] = set()
    while True:
        graphs = min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **options)
        forward, backward = (_draws(module.graph) for module in graphs)
        repeated = [node for name, node in _draws(joint.graph).items() if name in forward and name in backward]
        unmarked = [node for node in repeated if node not in marked]
        if not unmarked:
            for module in graphs:
                _describe_replays(module.graph)
            return graphs
        # The partitioner replays the generator's state only for draws that carry this mark, and it takes the mark from
        # one that feeds a later checkpoint.
        last_checkpoint = max(node.meta.get("ac_graph_id", 0) for node in joint.graph.nodes)
        marked.update(unmarked)
        for node in unmarked:
            node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": last_checkpoint}


def _describe_replays(graph: fx.Graph) -> None:
    """The partitioner does not say what a replayed draw gives, which would keep its users in PyTorch."""
    for node in [node for node in graph.nodes if str(node.target).endswith("run_with_rng_state")]:
        draw, *arguments = node.args[isinstance(node.args[0], fx.Node) :]
        keywords = {name: value for name, value in node.kwargs.items() if name != "rng_state"}
        node.meta["val"] = Editor(graph).result_of(draw, arguments, keywords)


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
