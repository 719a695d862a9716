"""Times ONNX files on the CPU in ferrodnn, ONNX Runtime and OpenVINO, and each one's start in a process of its own.

The files are the inference models of `models.py` as PyTorch exports them, and MiniLM in f32 and quantized. They are made
or downloaded once, and kept in --folder. A ratio is the faster rival's time over ferrodnn's, so above 1 ferrodnn is ahead.
The exit status is 1 after a result in f32 that differs from ONNX Runtime's. It needs the packages of
`pip install --group bench`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

import numpy

Feed = dict[str, numpy.ndarray]
Call = Callable[[], numpy.ndarray]

EXPORTED = ["resnet50", "efficientnet_b1_single", "vit", "bert", "llama_prefill", "unet"]
DOWNLOADED = {"minilm": "onnx/model.onnx", "minilm_quantized": "onnx/model_quantized.onnx"}


def ferrodnn(path: Path, feed: Feed) -> Call:
    from ferrodnn.onnx import load

    model = load(path)
    return lambda: model.run(feed)[model.outputs[0].name]


def onnxruntime(path: Path, feed: Feed) -> Call:
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = InferenceSession(path, options)
    return lambda: session.run(None, feed)[0]


def openvino(path: Path, feed: Feed) -> Call:
    sys.modules["openvino_telemetry"] = None  # or it would report its use over the network
    from openvino import Core

    compiled = Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda: compiled(feed)[0]


RUNTIMES = {runtime.__name__: runtime for runtime in (ferrodnn, onnxruntime, openvino)}


def make(name: str, path: Path) -> None:
    """Writes a model, and its inputs beside it."""
    if name in DOWNLOADED:
        from huggingface_hub import hf_hub_download

        path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", DOWNLOADED[name])).read_bytes())
        ids = numpy.random.default_rng(0).integers(1000, 30000, (2, 128))
        mask = (numpy.arange(128) < [[128], [64]]).astype("int64")
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    else:
        import torch
        from model_timing.cases import suite

        torch.manual_seed(0)
        case = suite("cpu")[f"infer.{name}"]()
        names = [f"input{number}" for number in range(len(case.inputs))]
        torch.onnx.export(case.model.eval(), case.inputs, path, input_names=names, verbose=False)
        feed = {name: x.contiguous().numpy() for name, x in zip(names, case.inputs)}
    numpy.savez(path.with_suffix(".npz"), **feed)


def set_up(runtime: str, path: Path) -> Call:
    return RUNTIMES[runtime](path, dict(numpy.load(path.with_suffix(".npz"))))


def alone(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak MiB of this script in a process of its own."""
    started = time.perf_counter()
    printed = subprocess.run(
        [sys.executable, __file__, *map(str, arguments)], check=True, stdout=subprocess.PIPE
    ).stdout
    return time.perf_counter() - started, float(printed.split()[-1])


def peak_mib() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def median_times(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    """The runtimes take turns, each after the threads of the last have gone to sleep."""
    times: dict[str, list[float]] = {runtime: [] for runtime in calls}
    for _ in range(rounds):
        for runtime, call in calls.items():
            time.sleep(0.05)
            end = time.perf_counter() + 0.15
            while (started := time.perf_counter()) < end:
                call()
                times[runtime].append(time.perf_counter() - started)
    return {runtime: statistics.median(own) for runtime, own in times.items()}


def compare(paths: list[Path], rounds: int) -> bool:
    print(f"| Model | {' | '.join(f'{it}, ms' for it in RUNTIMES)} | Ratio | Error |\n|{'---|' * (len(RUNTIMES) + 3)}")
    ratios, agree = [], True
    for path in paths:
        calls = {runtime: set_up(runtime, path) for runtime in RUNTIMES}
        ours, expected, _ = (call() for call in calls.values())
        error = numpy.linalg.norm(ours - expected) / numpy.linalg.norm(expected)
        # In a quantized model one code that rounds the other way changes many after it, so its error is only shown.
        agree &= "quantized" in path.stem or error < 1e-4
        times = list(median_times(calls, rounds).values())
        ratios.append(min(times[1:]) / times[0])
        print(
            f"| {path.stem} | {' | '.join(f'{1e3 * it:.1f}' for it in times)} | {ratios[-1]:.2f} | {error:.0e} |",
            flush=True,
        )
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")
    return agree


def compare_starts(paths: list[Path], rounds: int) -> None:
    print("| Model | Runtime | To the first result, ms | Peak memory, MiB |\n|---|---|---|---|")
    for path in paths:
        for runtime in RUNTIMES:
            runs = [alone("--only-start", runtime, path.stem, "--folder", path.parent) for _ in range(rounds)]
            seconds, memory = map(statistics.median, zip(*runs))
            print(f"| {path.stem} | {runtime} | {1e3 * seconds:.0f} | {memory:.0f} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the models, such as 'minilm*'")
    parser.add_argument("--folder", type=Path, default=Path("target/onnx"))
    parser.add_argument("--rounds", type=int, default=5, help="0 only makes the files")
    parser.add_argument("--starts", action="store_true", help="measure from a process's start to its first result")
    parser.add_argument("--only-start", choices=RUNTIMES, help=argparse.SUPPRESS)
    parser.add_argument("--only-make", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    known = [*EXPORTED, *DOWNLOADED]
    paths = [options.folder / f"{name}.onnx" for name in known if any(fnmatch(name, it) for it in options.patterns)]
    if not paths:
        parser.error(f"no model matches {' or '.join(options.patterns)}; there are {', '.join(known)}")
    if options.only_make or options.only_start:
        make(paths[0].stem, paths[0]) if options.only_make else set_up(options.only_start, paths[0])()
        print(peak_mib())
        return 0

    options.folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        # With PyTorch in this process, ferrodnn would work on its threads.
        if not path.with_suffix(".npz").exists():
            alone("--only-make", path.stem, "--folder", options.folder)
    if options.rounds > 0 and options.starts:
        compare_starts(paths, options.rounds)
    return int(options.rounds > 0 and not options.starts and not compare(paths, options.rounds))


if __name__ == "__main__":
    sys.exit(main())
