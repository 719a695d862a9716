"""Checks ferrodnn's kernels against float64 PyTorch, and times them beside their rivals in the same run.

A ratio is the fastest rival's time over ferrodnn's, so above 1 ferrodnn is ahead. It needs torch, and for --chart matplotlib.
"""

import argparse
import ctypes
import os
from fnmatch import fnmatch
from pathlib import Path

os.environ["OPENBLAS_THREAD_TIMEOUT"] = "22"  # or NumPy's idle threads spin through the next contender's turn

import report
import suites
import torch
from measure import measure, speedups


def main() -> None:
    parser = argparse.ArgumentParser("bench/kernels", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the graphs to time, such as 'conv.*'")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the ratios in this file")
    parser.add_argument("--allow", action="append", default=[], choices=["tf32", "unordered_sums"], help="set a knob")
    parser.add_argument("--scaling", action="store_true", help="time ferrodnn alone, on more and more threads")
    options = parser.parse_args()
    knobs = {f"ferrodnn.{name}": 1 for name in options.allow}
    everything = suites.everything(options.device)
    chosen = [(name, case) for name, case in everything if any(fnmatch(name, it) for it in options.patterns)]
    if not chosen:
        parser.error(f"no graph matches {' or '.join(options.patterns)}")

    # Keeps large blocks in the heap, or the rivals would pay for page faults on every output that they allocate.
    for option, value in [(-3, 1 << 30), (-1, 1 << 30), (-4, 0)]:  # M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, M_MMAP_MAX
        ctypes.CDLL(None).mallopt(option, value)
    torch.backends.cudnn.benchmark = True
    if options.scaling:
        return print(report.scaling({name: speedups(name, case, options.rounds) for name, case in chosen}))
    results = []
    for name, case in chosen:
        results.append(result := measure(name, case, options.device, options.rounds, knobs))
        times = "  ".join(f"{who} {time * 1e6:.1f} µs" for who, time in result.seconds.items())
        print(f"{name:40} ratio {result.ratio:5.2f}  {times}", flush=True)
    print("\n" + report.table(results))
    if options.chart:
        report.chart(results, options.chart)


main()
