"""Times quantized layers on the CPU beside PyTorch and ONNX Runtime, on the same weights and with the same threads.

A case is several layers with weights of their own. The contenders take turns, and each is given its least time. A ratio
is the faster rival's time over ours. ONNX Runtime can also round the activations of a weight-only layer to int8, which gives
other results; that time is shown apart, and is in no ratio.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import helper, numpy_helper

import ferrodnn

Run = Callable[[], Any]

LINEAR_LAYERS = [(576, 1536), (2048, 2048), (4096, 4096)]
"""Inputs and outputs."""
GEMMS = [(128, 768, 768), (384, 768, 3072), (1024, 1024, 1024)]
"""M, K and N."""
CONVOLUTIONS = [(56, 64, 64, 3), (14, 256, 256, 3), (28, 128, 512, 1)]
"""The side of the image, the channels in and out, and the side of the filter."""
GROUP = 32
WEIGHTS_PER_CASE = 64 << 20
"""So many leave the caches, as those of a model do."""

random = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    ours: Run
    rivals: dict[str, Run]
    others: dict[str, Run]


def session(nodes: list[Any], x: np.ndarray, constants: dict[str, np.ndarray], y_type: Any = np.float32) -> Run:
    """Each node reads `x` and gives an output."""
    inputs = [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(y_type))
    outputs = [helper.make_tensor_value_info(node.output[0], element, None) for node in nodes]
    graph = helper.make_graph(
        nodes, "case", inputs, outputs, [numpy_helper.from_array(v, k) for k, v in constants.items()]
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Its threads would go on spinning through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    runner = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: runner.run(None, {"x": x})


def compiled(function: Callable[..., Any], x: torch.Tensor, weights: list[tuple[torch.Tensor, ...]]) -> Run:
    frozen = [[torch.nn.Parameter(it.clone(), requires_grad=False) for it in layer] for layer in weights]
    layers = torch.compile(
        lambda x: [function(x, *layer) for layer in frozen], backend="ferrodnn", options={"freeze": True}, dynamic=False
    )
    return lambda: layers(x)


def in_nibbles(codes: torch.Tensor) -> torch.Tensor:
    return codes[:, 0::2] | codes[:, 1::2] << 4


def weight_only(bits: int, rows: int, k: int, n: int) -> Case:
    """With four bits there is a scale and a zero point for each group, and with eight a scale for each output."""
    x, count = torch.randn(rows, k), max(1, min(WEIGHTS_PER_CASE // (k * n), 32) // (8 if rows > 16 else 1))
    # ONNX Runtime has no longer blocks than 256, so it repeats the scales of a row.
    block = GROUP if bits == 4 else max(size for size in (32, 64, 128, 256) if k % size == 0)
    weights, dense, constants = [], [], {}
    for layer in range(count):
        codes = torch.randint(1 << bits, (n, k), dtype=torch.uint8)
        # With so few digits, each format holds the very same weights.
        scales = torch.randint(8, 16, (n, k // block if bits == 4 else 1)).expand(n, k // block) / (16 << bits)
        zero_points = torch.randint(6, 11, scales.shape, dtype=torch.uint8) if bits == 4 else torch.tensor([[128]])
        if bits == 4:
            packed = torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
            weights.append((packed, torch.stack([scales.t(), ((8.0 - zero_points) * scales).t()], 2)))
            constants[f"z{layer}"] = in_nibbles(zero_points).flatten().numpy()
        else:
            weights.append(((codes ^ 128).view(torch.int8), scales[:, 0].contiguous()))
        if rows > 16:
            dense.append((codes.view(n, -1, block).float() - zero_points[..., None]).mul(scales[..., None]).view(n, k))
        stored = in_nibbles(codes) if bits == 4 else codes
        constants |= {f"w{layer}": stored.reshape(n, k // block, -1).numpy(), f"s{layer}": scales.flatten().numpy()}

    def linear(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        if bits == 4:
            return torch._weight_int4pack_mm_for_cpu(x, codes, GROUP, scales)
        return torch._weight_int8pack_mm(x, codes, scales)

    def onnx(level: int) -> Run:
        sizes = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
        inputs = [["x", *(name for name in (f"w{at}", f"s{at}", f"z{at}") if name in constants)] for at in range(count)]
        nodes = [helper.make_node("MatMulNBits", it, [f"y{it[1]}"], domain="com.microsoft", **sizes) for it in inputs]
        return session(nodes, x.numpy(), constants)

    # PyTorch's kernels are fast only in bfloat16, so it may have that.
    narrow_x, narrow = x.bfloat16(), [(codes, scales.bfloat16()) for codes, scales in weights]
    rivals = {"PyTorch": lambda: [linear(narrow_x, *layer) for layer in narrow], "ONNX Runtime": onnx(0)}
    others = {"its int8 activations": onnx(4)}
    ours = compiled(linear, x, weights)
    np.testing.assert_allclose(ours()[0], rivals["ONNX Runtime"]()[0], atol=1e-3, rtol=1e-4)
    if dense:
        others["our f32"] = compiled(torch.nn.functional.linear, x, [(it,) for it in dense])
    return Case(f"int{bits} weights {rows}x{k}x{n}, {count} layers", ours, rivals, others)


def integer_gemm(m: int, k: int, n: int) -> Case:
    x, w = random.integers(0, 256, (m, k), np.uint8), random.integers(-128, 128, (n, k), np.int8)
    graph = ferrodnn.Graph()
    a, b = graph.tensor([m, k], [k, 1], "uint8"), graph.tensor([k, n], [1, k], "int8")
    y = graph.output(graph.matmul(a, b))
    y.data_type = "int32"
    plan, arrays = graph.build(constants={b: w.T}), {a: x, y: np.empty((m, n), np.int32)}
    onnx = session([helper.make_node("MatMulInteger", ["x", "w"], ["y"])], x, {"w": w.T.copy()}, np.int32)
    left, right = torch.from_numpy(x), torch.from_numpy(w).t()
    np.testing.assert_array_equal(plan.execute(arrays)[y], left.double() @ right.double())
    rivals = {"PyTorch": lambda: torch._int_mm(left, right), "ONNX Runtime": onnx}
    return Case(f"int8 GEMM {m}x{k}x{n}", lambda: plan.execute(arrays), rivals, {})


def integer_convolution(side: int, channels: int, features: int, taps: int, images: int = 4) -> Case:
    """Channels-last, with a ReLU by way of requantizing to `uint8`."""
    x = random.integers(0, 256, (images, side, side, channels), np.uint8)
    w, scale = random.integers(-128, 128, (features, channels, taps, taps), np.int8), np.float32(2**-12)
    padding, image = [taps // 2] * 2, x.transpose(0, 3, 1, 2)
    graph = ferrodnn.Graph()
    a, b = (graph.tensor(it.shape, it.strides, it.dtype.name) for it in (image, w))
    sums = graph.conv_fprop(a, b, pre_padding=padding, post_padding=padding, stride=[1, 1], dilation=[1, 1])
    sums.data_type = "float"
    y = graph.output(graph.pointwise("mul", sums, graph.tensor([1], [1], "float", value=float(scale))))
    y.data_type = "uint8"
    result = np.empty((images, side, side, features), np.uint8).transpose(0, 3, 1, 2)
    y.strides = result.strides
    plan, arrays = graph.build(constants={b: w}), {a: image, y: result}

    constants = {"one": np.array(1, np.float32), "u": np.array(0, np.uint8), "i": np.array(0, np.int8)}
    inputs = ["x", "one", "u", "w", "scale", "i", "one", "u"]
    node = helper.make_node("QLinearConv", inputs, ["y"], domain="com.microsoft", channels_last=1, pads=padding * 2)
    onnx = session([node], x, constants | {"w": w, "scale": np.array(scale)}, np.uint8)
    quantized = torch._make_per_tensor_quantized_tensor(torch.from_numpy(image), 1.0, 0)
    filters = torch._make_per_tensor_quantized_tensor(torch.from_numpy(w), float(scale), 0)
    packed = torch.ops.quantized.conv2d_prepack(filters, None, [1, 1], padding, [1, 1], 1)
    exact = torch.conv2d(torch.from_numpy(image).double(), torch.from_numpy(w).double(), padding=padding)
    np.testing.assert_array_equal(plan.execute(arrays)[y], (exact * float(scale)).round().clamp(0, 255))
    rivals = {"PyTorch": lambda: torch.ops.quantized.conv2d(quantized, packed, 1.0, 0), "ONNX Runtime": onnx}
    name = f"int8 convolution {images}x{side}x{side}, {channels} to {features}, {taps}x{taps}"
    return Case(name, lambda: plan.execute(arrays), rivals, {})


def cases(group: str) -> Iterator[Case]:
    if group in ("int4", "int8"):
        yield from (weight_only(int(group[3]), rows, *layer) for layer in LINEAR_LAYERS for rows in (1, 8))
    elif group == "prompt":
        yield from (weight_only(bits, rows, *LINEAR_LAYERS[1]) for bits in (4, 8) for rows in (32, 256))
    elif group == "gemm":
        yield from (integer_gemm(*sizes) for sizes in GEMMS)
    else:
        yield from (integer_convolution(*sizes) for sizes in CONVOLUTIONS)


def least_times(runs: dict[str, Run], rounds: int) -> dict[str, float]:
    least = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            # The threads of the last contender go to sleep meanwhile.
            time.sleep(0.01)
            turn = time.perf_counter()
            while (start := time.perf_counter()) < turn + 0.03:
                run()
                least[name] = min(least[name], time.perf_counter() - start)
    return least


def main() -> None:
    groups = ["int4", "int8", "prompt", "gemm", "convolution"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    torch._dynamo.config.recompile_limit = 100
    for group in options.only:
        ratios = []
        for case in cases(group):
            times = least_times({"ours": case.ours} | case.rivals | case.others, options.rounds)
            ratios.append(min(times[name] for name in case.rivals) / times["ours"])
            shown = ", ".join(f"{name} {1e3 * seconds:.2f}" for name, seconds in times.items())
            print(f"{case.name}: ratio {ratios[-1]:.2f}; ms: {shown}", flush=True)
        print(f"{group}: {statistics.geometric_mean(ratios):.2f}\n")


if __name__ == "__main__":
    main()
