"""What one `Plan.execute` costs on a tiny graph, with the output given and with the output allocated."""

import timeit
from functools import partial

import numpy
import torch

import ferrodnn

for library, ones in [("numpy", numpy.ones), ("torch", torch.ones)]:
    arrays, graph = [ones(4) for _ in range(3)], ferrodnn.Graph(ones(4).dtype)
    a, b = (graph.tensor_like(array) for array in arrays[:2])
    tensors = [a, b, graph.output(graph.pointwise("add", a, b))]
    plan = graph.build()
    for case, given in [("given", dict(zip(tensors, arrays))), ("allocated", dict(zip(tensors[:2], arrays)))]:
        best = min(timeit.repeat(partial(plan.execute, given), number=20_000)) / 20_000
        print(f"{library}, output {case}: {best * 1e6:.1f} us")
