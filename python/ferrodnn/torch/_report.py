"""What ran where, and why."""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass, field

from torch import fx


@dataclass(kw_only=True)
class Report:
    """How one graph of ATen operations was split, for one set of sizes. Printing it gives a summary."""

    kind: str
    """`"inference"`, `"forward"` or `"backward"`."""
    subgraphs: int = 0
    """The number of ferrodnn graphs."""
    nodes: int = 0
    """The number of nodes in them, views aside."""
    flops: int = 0
    """The floating-point operations of their convolutions, matrix products and attention."""
    left_flops: int = 0
    """The same for what stays in PyTorch."""
    left: list[tuple[str, str, str]] = field(default_factory=list)
    """The name, the operation and the reason of each node that stays in PyTorch."""

    def __str__(self) -> str:
        total = self.flops + self.left_flops
        share = f", with {self.flops / total:.1%} of the FLOPs" if total else ""
        counts = Counter((operation, reason) for _, operation, reason in self.left)
        lines = [f"  in PyTorch: {count} x {operation}: {reason}" for (operation, reason), count in counts.items()]
        return "\n".join([f"{self.kind}: {self.nodes} nodes in {self.subgraphs} ferrodnn graphs{share}", *lines])

    def _leave(self, node: fx.Node, reason: str) -> None:
        self.left.append((node.name, str(node.target), reason))
        self.left_flops += flops(node)


LATEST: deque[Report] = deque(maxlen=256)


def reports() -> list[Report]:
    """A report for each of the last 256 graphs that were planned, the oldest first."""
    return list(LATEST)


def clear_reports() -> None:
    """Forgets the reports so far."""
    LATEST.clear()


def flops(node: fx.Node) -> int:
    name = getattr(node.target, "__name__", "").split(".")[0]
    specs = [argument.meta["spec"] for argument in node.args if isinstance(argument, fx.Node)]
    result = node.meta["spec"]
    if result is None or None in specs:
        return 0
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return int(2 * math.prod(result.shape) * specs[-1].shape[-2])
    if name == "convolution":
        image, is_transposed = specs[0], node.args[6]
        return int(2 * math.prod((image if is_transposed else result).shape) * math.prod(specs[1].shape[1:]))
    if name == "convolution_backward":
        (gradient, image, weight), is_transposed = specs[:3], node.args[7]
        products = sum(spec is not None for spec in result[:2])
        return int(2 * products * math.prod((image if is_transposed else gradient).shape) * math.prod(weight.shape[1:]))
    if name.startswith("_scaled_dot_product"):
        products, (q, k) = (5, specs[1:3]) if name.endswith("backward") else (2, specs[:2])
        return int(2 * products * math.prod(q.shape) * k.shape[-2])
    return 0
