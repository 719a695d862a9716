"""What the host pays for a convolution on a GPU: its first build, a cached one, a new size, and an execution."""

import os
import statistics
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import torch

import ferrodnn

LAUNCHES = 200  # few enough that the GPU's queue never fills


def build(case: str, batch: int, size: int) -> tuple[ferrodnn.Plan, dict[ferrodnn.Tensor, torch.Tensor]]:
    shapes = [(batch, 128, size, size), (128, 128, 3, 3), (batch, 128, size, size)]
    arrays = [
        torch.zeros(it, dtype=torch.bfloat16, device="cuda").to(memory_format=torch.channels_last) for it in shapes
    ]
    graph = ferrodnn.Graph(torch.bfloat16)
    x, w = map(graph.tensor_like, arrays[:2])
    y = graph.output(graph.conv_fprop(x, w, padding=[1, 1]))
    # A new handle has no kernel loaded.
    handle, cached = ferrodnn.Handle("cuda"), len(list(Path(cache).rglob("*.kernel")))
    started = time.perf_counter()
    plan = graph.build(handle)
    seconds, compiled = time.perf_counter() - started, len(list(Path(cache).rglob("*.kernel"))) - cached
    print(f"{case}: {seconds * 1e3:.1f} ms, {compiled} compiled")
    return plan, dict(zip((x, w, y), arrays))


with tempfile.TemporaryDirectory() as cache:
    os.environ["FERRODNN_CACHE_DIR"] = cache
    build("first build", 128, 56)
    build("new batch", 160, 56)
    build("new image size", 128, 112)
    plan, arrays = build("cached build", 128, 56)
    addresses = [arrays[tensor].data_ptr() for tensor in plan.inputs + plan.outputs]
    workspace = torch.empty(plan.workspace_size, dtype=torch.uint8, device="cuda")
    executions = {
        "on addresses, as from C or Rust": partial(plan._native.execute_addresses, addresses, workspace.data_ptr(), 0),
        "on PyTorch's tensors": partial(plan.execute, arrays),
    }
    for case, execute in executions.items():
        seconds = timeit.repeat(execute, torch.cuda.synchronize, number=LAUNCHES, repeat=9)
        print(f"execute {case}: {statistics.median(seconds) / LAUNCHES * 1e6:.1f} us")
    torch.cuda.synchronize()
