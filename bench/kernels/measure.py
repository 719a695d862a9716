"""Checks one case, and times it beside its rivals."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from cases import Case, Input

import ferrodnn

Call = Callable[[], Any]
Timer = Callable[[], float]
CAPTURED_CALLS = 10
# Relative L2 errors, against PyTorch in float64.
TOLERANCES = {torch.float32: 5e-5, torch.bfloat16: 1.5e-2}


@dataclass(frozen=True)
class Result:
    name: str
    seconds: dict[str, float]

    @property
    def group(self) -> str:
        return self.name.split(".")[0]

    @property
    def rival(self) -> str:
        return min(self.seconds.keys() - {"ferrodnn"}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.rival] / self.seconds["ferrodnn"]


def random(spec: Input, dtype: torch.dtype, device: str) -> torch.Tensor:
    with torch.device(device):
        x = (
            torch.rand(spec.dims) + 0.5
            if spec.is_statistic
            else (spec.make() if spec.make else torch.randn(spec.dims)).to(dtype)
        )
    return x if spec.innermost is None else x.movedim(spec.innermost, -1).contiguous().movedim(-1, spec.innermost)


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def ours(case: Case, inputs: list[torch.Tensor], has_constant: bool, knobs: dict[str, int]) -> Call:
    """An execution into outputs that are laid out as PyTorch's. It gives those."""
    graph = ferrodnn.Graph(inputs[0].dtype)
    tensors = [graph.tensor_like(x) for x in inputs]
    outputs, arrays = listed(case.build(graph, *tensors)), {}
    for tensor, like in zip(outputs, listed(case.eager(*inputs))):
        is_flat = like.dim() == 1
        arrays[tensor] = torch.empty_like(like.view([1, -1] + [1] * (inputs[0].dim() - 2)) if is_flat else like)
        graph.output(tensor, data_type=like.dtype, dims=arrays[tensor].shape, strides=arrays[tensor].stride())
    plan = graph.build(inputs[0].device, constants={tensors[1]: inputs[1]} if has_constant else None, knobs=knobs)
    results = list(arrays.values())
    arrays |= {tensor: x for tensor, x in zip(tensors, inputs) if tensor in plan.inputs}

    def execute() -> list[torch.Tensor]:
        plan.execute(arrays)
        return results

    return execute


def check(name: str, case: Case, inputs: list[torch.Tensor], results: list[torch.Tensor]) -> None:
    for number, (got, want) in enumerate(zip(results, listed(case.eager(*(x.double() for x in inputs))), strict=True)):
        error = (got.double().reshape(want.shape) - want).norm() / want.norm()
        if not error <= TOLERANCES[inputs[0].dtype]:
            raise AssertionError(f"output {number} of {name} is off by {error:.1e}")


def rivals(case: Case, inputs: list[torch.Tensor], has_constant: bool) -> dict[str, Call]:
    calls: dict[str, Call] = {"eager": lambda: case.eager(*inputs)}
    is_cpu = inputs[0].is_cpu
    if not is_cpu and (vendors := case.cudnn):
        calls["cuDNN"] = lambda: vendors(*inputs)
    if not is_cpu and (flash := case.flash):
        calls["FlashAttention-2"] = lambda: flash(*inputs)
    if is_cpu and (fused := case.onednn):
        operands = [inputs[0], case.pack(*inputs)] if has_constant and case.pack else inputs
        calls["oneDNN"] = lambda: fused(*operands)
    if is_cpu and case.eager is torch.matmul and inputs[0].dtype == torch.float32:
        a, b = (x.numpy() for x in inputs)
        calls["NumPy"] = lambda: a @ b
    if case.compiles:
        torch.compiler.reset()
        compiled = torch.compile(case.eager, dynamic=False, fullgraph=True)
        calls["Inductor"] = lambda: compiled(*inputs)
    return calls


def cpu_timer(call: Call) -> Timer:
    def seconds() -> float:
        time.sleep(0.02)  # lets the previous contender's threads stop spinning
        samples, end = [], time.perf_counter() + 0.04
        while len(samples) < 3 or time.perf_counter() < end:
            started = time.perf_counter()
            call()
            samples.append(time.perf_counter() - started)
        return statistics.median(samples)

    return seconds


def gpu_timer(call: Call) -> Timer:
    """Replays a CUDA graph, so that nobody's time on the host counts."""
    for _ in range(3):
        call()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        for _ in range(CAPTURED_CALLS):
            call()

    def seconds() -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        captured.replay()
        start.record()
        captured.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1000 / CAPTURED_CALLS

    return seconds


def draw_inputs(name: str, case: Case, device: str) -> tuple[list[torch.Tensor], bool]:
    """The inputs, and whether the second is a constant."""
    torch.manual_seed(0)
    dtype = torch.bfloat16 if name.startswith("bf16.") or device != "cpu" else torch.float32
    return [random(spec, dtype, device) for spec in case.inputs], name.startswith("constant.")


def medians(timers: dict[Any, Timer], rounds: int) -> dict[Any, float]:
    turns = [{who: seconds() for who, seconds in timers.items()} for _ in range(1 + rounds)]
    return {who: statistics.median(turn[who] for turn in turns[1:]) for who in timers}


def measure(name: str, case: Case, device: str, rounds: int, knobs: dict[str, int]) -> Result:
    inputs, has_constant = draw_inputs(name, case, device)
    calls = {"ferrodnn": ours(case, inputs, has_constant, knobs), **rivals(case, inputs, has_constant)}
    check(name, case, inputs, calls["ferrodnn"]())
    timer = cpu_timer if device == "cpu" else gpu_timer
    return Result(name, medians({who: timer(call) for who, call in calls.items()}, rounds))


def speedups(name: str, case: Case, rounds: int) -> dict[int, float]:
    """How much faster ferrodnn is on 2, 4 and more threads than on one."""
    (inputs, has_constant), most, seconds = draw_inputs(name, case, "cpu"), torch.get_num_threads(), {}
    for threads in sorted({most, *(1 << power for power in range(most.bit_length()))}):
        torch.set_num_threads(threads)
        seconds |= medians({threads: cpu_timer(ours(case, inputs, has_constant, {}))}, rounds)
    return {threads: seconds[1] / time for threads, time in seconds.items()}
