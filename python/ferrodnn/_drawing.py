"""A graph as SVG, for notebooks."""

from __future__ import annotations

from collections import defaultdict
from html import escape
from typing import TYPE_CHECKING, Any

from ._tensor import Tensor

if TYPE_CHECKING:
    from ._graph import Graph

WIDTH, HEIGHT, COLUMN, ROW = 170, 40, 190, 70
NODE_STYLE, TENSOR_STYLE = 'rx="4" fill="#dbe9f6"', 'rx="20" fill="#f4f4f4"'


def draw(graph: Graph) -> str:
    """Nodes, inputs and outputs are boxes, each one row below the lowest that it reads."""
    rows: dict[int, int] = defaultdict(int)
    shapes: list[str] = []
    sources: dict[Tensor, tuple[int, int]] = {}

    def place(title: str, detail: str, style: str, parents: list[tuple[int, int]]) -> tuple[int, int]:
        row = 1 + max((row for _, row in parents), default=-1)
        x, y = rows[row] * COLUMN + COLUMN // 2, row * ROW + 5
        rows[row] += 1
        for parent_x, parent_row in parents:
            shapes.insert(0, f'<path d="M{parent_x} {parent_row * ROW + 5 + HEIGHT}L{x} {y}" stroke="#888"/>')
        shapes.append(f'<rect x="{x - WIDTH // 2}" y="{y}" width="{WIDTH}" height="{HEIGHT}" {style} stroke="#555"/>')
        for offset, text in [(17, title), (32, detail)]:
            printable = "".join(filter(str.isprintable, text))[:26]
            shapes.append(f'<text x="{x}" y="{y + offset}">{escape(printable)}</text>')
        return x, row

    def place_tensor(tensor: Tensor, parents: list[tuple[int, int]]) -> tuple[int, int]:
        data_type, dims = (graph._native.get(tensor._number, name) or "" for name in ("data_type", "dims"))
        title = tensor.name or ("tensor" if tensor.value is None else str(tensor.value))
        return place(title, f"{data_type} {dims}", TENSOR_STYLE, parents)

    for node in graph.nodes:
        inputs = _flattened(node.inputs)
        sources |= {tensor: place_tensor(tensor, []) for tensor in dict.fromkeys(inputs) if tensor not in sources}
        title = f"{node.operation} {node.attributes.get('mode') or ''}"
        box = place(title, node.name, NODE_STYLE, [sources[tensor] for tensor in inputs])
        for tensor in _flattened(node.outputs):
            sources[tensor] = box if tensor.is_virtual else place_tensor(tensor, [box])

    size = f'width="{max(rows.values(), default=0) * COLUMN}" height="{len(rows) * ROW}"'
    font = 'font-family="sans-serif" font-size="12" text-anchor="middle"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(shapes)}</svg>'


def _flattened(ports: dict[str, Any]) -> list[Tensor]:
    return [tensor for port in ports.values() for tensor in (port if isinstance(port, list) else [port])]
