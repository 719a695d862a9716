"""What ran where, and why."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field

from torch import fx

from ._dims import value_of
from ._flops import flops


@dataclass(kw_only=True)
class Report:
    """How one graph of ATen operations was split, with the amounts for its first sizes. Printing it gives a summary."""

    kind: str
    """`"inference"`, `"forward"` or `"backward"`."""
    name: str = ""
    """The `name` that `torch.compile` was given."""
    subgraphs: int = 0
    """The number of ferrodnn graphs."""
    nodes: int = 0
    """The number of nodes in them, views aside."""
    flops: int = 0
    """The floating-point operations of their convolutions, matrix products and attention."""
    left_flops: int = 0
    """The same for what stays in PyTorch, as far as it can be counted."""
    uncounted: int = 0
    """The number of nodes in PyTorch that may do such work too, in an amount that is not known."""
    left: list[tuple[str, str, str]] = field(default_factory=list)
    """The name, the operation and the reason of each node that stays in PyTorch."""
    is_cut_short: bool = False
    """Whether the graph ends at something that `torch.compile` cannot capture, which is in no report."""
    unfrozen: int = 0
    """The number of weights that `freeze` passed over, as others than PyTorch can write their memory."""

    def __str__(self) -> str:
        # A share would mislead, since a graph may be any part of a model.
        title = f"{self.kind} {self.name}".strip()
        lines = [f"{title}: {self.nodes} nodes in {self.subgraphs} ferrodnn graphs, with {self.flops:.3g} FLOPs"]
        if self.left_flops or self.uncounted:
            lines[0] += f"; PyTorch keeps {self.left_flops:.3g}"
            lines[0] += f" and those of {self.uncounted} nodes that cannot be counted" if self.uncounted else ""
        counts = Counter((operation, reason) for _, operation, reason in self.left)
        lines += [f"  in PyTorch: {count} x {operation}: {reason}" for (operation, reason), count in counts.items()]
        if self.is_cut_short:
            lines.append("  in PyTorch: what follows, at which torch.compile broke the graph")
        if self.unfrozen:
            lines.append(f"  not frozen: {self.unfrozen} weights in mapped or shared memory; copy.deepcopy the model")
        return "\n".join(lines)

    def _leave(self, node: fx.Node, reason: str) -> None:
        self.left.append((node.name, str(node.target), reason))
        count = value_of(flops(node))
        self.left_flops += count or 0
        self.uncounted += count is None


LATEST: deque[Report] = deque(maxlen=256)


def reports() -> list[Report]:
    """A report for each of the last 256 graphs that were planned, the oldest first."""
    return list(LATEST)


def clear_reports() -> None:
    """Forgets the reports so far."""
    LATEST.clear()
