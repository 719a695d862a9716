"""Times five models with ferrodnn beside eager PyTorch, Inductor and ONNX Runtime, in one run.

A ratio is the faster of eager and Inductor over ferrodnn, so above 1 ferrodnn is ahead. The contenders take turns, and
each one's figure is its median. For inference both compilers may freeze the weights. A training step is the forward and
the backward pass. It needs torch, timm and transformers, and for --onnx also onnxruntime and onnxscript.
"""

import argparse
import ctypes
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

sys.path[0] = str(Path(__file__).parents[1] / "python/tests")
import models

Call = Callable[[], Any]


def onnx_runtime(model: torch.nn.Module, x: torch.Tensor) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as directory:
        torch.onnx.export(model, (x,), f"{directory}/model.onnx", input_names=["x"], external_data=False, verbose=False)
        session = onnxruntime.InferenceSession(f"{directory}/model.onnx", options)
    feed = {"x": x.contiguous().numpy()}
    return lambda: session.run(None, feed)


def contenders(name: str, is_training: bool, options: argparse.Namespace) -> dict[str, Call]:
    model, x = models.create(name, options.batch)
    layout = torch.channels_last if x.dim() == 4 and not options.contiguous else torch.contiguous_format
    model, x = (
        model.train(is_training).to(options.device, memory_format=layout),
        x.to(options.device, memory_format=layout),
    )

    def call(forward: Callable[[torch.Tensor], torch.Tensor]) -> None:
        with torch.set_grad_enabled(is_training), torch.autocast(x.device.type, torch.bfloat16, options.autocast):
            output = forward(x)
        if is_training:
            model.zero_grad()
            output.backward(output.detach())

    torch.compiler.reset()
    forwards = {
        "eager": model,
        "inductor": torch.compile(model, options={"freezing": not is_training}),
        "ferrodnn": torch.compile(model, backend="ferrodnn", options={"freeze": not is_training}),
    }
    calls: dict[str, Call] = {who: lambda it=it: call(it) for who, it in forwards.items() if who not in options.without}
    if options.onnx and not is_training and name in ("resnet50", "bert_base"):
        calls["onnxruntime"] = onnx_runtime(model, x)
    return calls


def seconds(call: Call, device: str) -> float:
    time.sleep(0.05)  # lets the previous contender's threads stop spinning
    repeats, started = 1 if device == "cpu" else 10, time.perf_counter()
    for _ in range(repeats):
        call()
    if device != "cpu":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / repeats


def prepare(mode: str, name: str, options: argparse.Namespace) -> dict[str, Call]:
    """The contenders, compiled and warm."""
    # Keeps large blocks in the heap, or everyone would mostly pay for page faults.
    for option, value in [(-3, 1 << 30), (-1, 1 << 30), (-4, 0)]:  # M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, M_MMAP_MAX
        ctypes.CDLL(None).mallopt(option, value)
    torch.backends.cudnn.benchmark = True
    calls = contenders(name, mode == "training", options)
    for call in [*calls.values()] * 2:
        call()
    return calls


def measure(mode: str, name: str, calls: dict[str, Call], options: argparse.Namespace) -> float:
    rounds = [{who: seconds(call, options.device) for who, call in calls.items()} for _ in range(options.rounds)]
    times = {who: statistics.median(each[who] for each in rounds) for who in calls}
    ratio = min(times["eager"], times.get("inductor", times["eager"])) / times["ferrodnn"]
    cells = "  ".join(f"{who} {time * 1e3:7.2f} ms" for who, time in times.items())
    print(f"{mode:9} {name:13} ratio {ratio:.2f}  {cells}", flush=True)
    return ratio


def measure_in_turn(mode: str, name: str, options: argparse.Namespace, all_ready: Any, turn: Any) -> float:
    try:
        calls = prepare(mode, name, options)
    finally:
        all_ready.wait()
    with turn:
        return measure(mode, name, calls, options)


def measure_together(cases: list[tuple[str, str]], options: argparse.Namespace) -> list[float]:
    """Compiles each case in a process of its own, and times them one at a time once all are ready."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        shared = options, manager.Barrier(len(cases)), manager.Lock()
        return [job.result() for job in [pool.submit(measure_in_turn, *case, *shared) for case in cases]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=models.NAMES, help=f"of {', '.join(models.NAMES)}")
    parser.add_argument("--modes", nargs="+", default=["inference", "training"], choices=["inference", "training"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--autocast", action="store_true", help="compute in bfloat16")
    parser.add_argument("--contiguous", action="store_true", help="keep images NCHW, and not channels-last")
    parser.add_argument("--onnx", action="store_true", help="add ONNX Runtime for ResNet-50 and BERT inference")
    parser.add_argument("--together", action="store_true", help="compile all models at once, given cores and memory")
    parser.add_argument(
        "--without", nargs="+", default=[], choices=["inductor"], help="quicker, but no result to report"
    )
    options = parser.parse_args()

    cases = list(itertools.product(options.modes, options.models))
    if options.together:
        ratios = measure_together(cases, options)
    else:
        ratios = [measure(*case, prepare(*case, options), options) for case in cases]
    for mode in options.modes:
        mean = statistics.geometric_mean(ratio for case, ratio in zip(cases, ratios) if case[0] == mode)
        print(f"{mode}: geometric mean {mean:.2f}")


if __name__ == "__main__":
    main()
