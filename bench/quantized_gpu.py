"""Times int4 linear layers in decoding on a GPU, beside PyTorch's packed kernel on the same weights.

A case is several layers with weights of their own, replayed as a CUDA graph. A ratio is PyTorch's time over ours.
"""

import statistics
from collections.abc import Callable

import torch

import ferrodnn

LAYERS = [(1024, 3072), (4096, 4096), (4096, 14336), (14336, 4096)]
"""Inputs and outputs."""
WEIGHTS_PER_CASE = 256 << 20
"""So many leave the caches, as those of a model do."""


def seconds(run: Callable[[], object]) -> float:
    run()
    captured, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(captured):
        run()
    for _ in range(9):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        captured.replay()
        start.record()
        captured.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 1000)
    return statistics.median(times)


def plan_layer(rows: int, k: int, n: int, group: int) -> ferrodnn.Plan:
    graph = ferrodnn.Graph("bfloat16")
    x, codes = graph.tensor([rows, k], name="x"), graph.tensor([n, k // group, group], data_type="int4", name="codes")
    scales, offsets = (
        graph.tensor([n, k // group, 1], [2, 2 * n, 1], name=name, alignment=2) for name in ("scales", "offsets")
    )
    weights = graph.pointwise("add", graph.pointwise("mul", codes, scales), offsets)
    weights.data_type = "bfloat16"
    graph.output(graph.matmul(x, graph.view(graph.view(weights, shape=[n, k]), permutation=[1, 0])), name="y")
    return graph.build("cuda")


def ratio(rows: int, k: int, n: int, group: int) -> float:
    x, plan, ours, theirs = torch.randn(rows, k).bfloat16(), plan_layer(rows, k, n, group), [], []
    for _ in range(WEIGHTS_PER_CASE // (k * n)):
        codes, parameters = torch.randint(16, (n, k)).byte(), torch.randn(k // group, n, 2).bfloat16() / 128
        scales, offsets = (parameters.transpose(0, 1)[..., at : at + 1] for at in range(2))
        signed = (codes[:, 0::2] | codes[:, 1::2] << 4).flatten() ^ 0x88
        ours.append({"x": x, "codes": signed, "scales": scales, "offsets": offsets, "y": x.new_empty(rows, n)})
        theirs.append((torch._convert_weight_to_int4pack(codes[:, 0::2] << 4 | codes[:, 1::2], 8), group, parameters))
    torch.testing.assert_close(
        plan.execute(ours[0])["y"], torch._weight_int4pack_mm(x, *theirs[0]), atol=1e-3, rtol=2e-2
    )
    own = seconds(lambda: [plan.execute(layer) for layer in ours]) / len(ours)
    rival = seconds(lambda: [torch._weight_int4pack_mm(x, *layer) for layer in theirs]) / len(ours)
    print(
        f"{rows}x{k}x{n} in groups of {group}: ratio {rival / own:.2f}; µs: ours {own * 1e6:.1f}, PyTorch {rival * 1e6:.1f}"
    )
    return rival / own


if __name__ == "__main__":
    torch.set_default_device("cuda")
    ratios = [ratio(rows, *layer, group) for layer in LAYERS for rows in (1, 8) for group in (32, 128)]
    print(f"int4 decoding: {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
