"""How the time and memory of loading, validating, planning and saving grow with the number of nodes, or of layers.

In a lattice each node reads two of the ten in the row before. A model is timed from its import to its first result, and
then at new sizes; under PyTorch that includes the tracing. Each size is measured in a process of its own.
"""

import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy
from encoder import FRONT_ENDS, WIDTH, random_layers

import ferrodnn


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def timed(steps: dict[str, Callable[[], Any]]) -> str:
    cells = []
    for name, step in steps.items():
        started = time.process_time()
        step()
        cells.append(f"{name} {(time.process_time() - started) * 1e3:.0f} ms")
    return ", ".join(cells)


def measure_graph(width: int, nodes: int) -> str:
    before, graph = peak_mib(), ferrodnn.Graph()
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
    return f"{'chain' if width == 1 else 'lattice'} of {nodes}: {timed(steps)}, peak {peak_mib() - before} MiB"


def measure_model(front_end: str, layers: int) -> str:
    def ones(batch: int, tokens: int) -> Any:
        return numpy.ones((batch, tokens, WIDTH), "float32")

    # What a process does only once is done for a model of one layer.
    FRONT_ENDS[front_end](random_layers(1))()(ones(2, 3))
    load, before, loaded = FRONT_ENDS[front_end](random_layers(layers)), peak_mib(), []
    steps: dict[str, Callable[[], Any]] = {
        "import": lambda: loaded.append(load()),
        "first result": lambda: loaded[0](ones(2, 3)),
        "second size": lambda: loaded[0](ones(3, 5)),
        "third size": lambda: loaded[0](ones(5, 7)),
    }
    return f"{front_end} of {layers} layers: {timed(steps)}, peak {peak_mib() - before} MiB"


if __name__ == "__main__":
    graphs = [(measure_graph, width, nodes) for width in (1, 10) for nodes in (1000, 10_000)]
    models = [(measure_model, front_end, layers) for front_end in FRONT_ENDS for layers in (12, 120)]
    for case in graphs + models:
        with tempfile.TemporaryDirectory() as empty, ProcessPoolExecutor(1) as process:
            os.environ["FERRODNN_CACHE_DIR"] = empty
            print(process.submit(*case).result(), flush=True)
