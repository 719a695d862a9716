"""How the time and memory of loading, validating, planning and saving grow with the number of nodes.

In a lattice each node reads two of the ten in the row before. Each size is measured in a process of its own.
"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import ferrodnn


def measure(width: int, nodes: int) -> str:
    before, graph = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, ferrodnn.Graph()
    row = [graph.tensor([64, 64]) for _ in range(width)]
    for _ in range(nodes // width):
        row = [graph.pointwise("add", row[at], row[at - 1]) for at in range(width)]
    for tensor in row:
        graph.output(tensor)
    text, binary = graph.to_json(), graph.to_binary()
    steps: dict[str, Callable[[], Any]] = {
        "load JSON": lambda: graph.from_json(text),
        "load binary": lambda: graph.from_binary(binary),
        "validate": graph.validate,
        "plan": graph.build,
        "save JSON": graph.to_json,
        "save binary": graph.to_binary,
    }
    cells = []
    for name, step in steps.items():
        started = time.process_time()
        step()
        cells.append(f"{name} {(time.process_time() - started) * 1e3:.0f} ms")
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10
    return f"{'chain' if width == 1 else 'lattice'} of {nodes}: {', '.join(cells)}, peak {peak} MiB"


if __name__ == "__main__":
    for width, nodes in [(1, 1000), (1, 10_000), (10, 1000), (10, 10_000)]:
        with ProcessPoolExecutor(1) as process:
            print(process.submit(measure, width, nodes).result())
