"""Times twelve models under torch.compile(backend="ferrodnn") beside each rival at its best, in one run.

The rivals are eager PyTorch; Inductor, with CUDA graphs on a GPU and frozen weights for inference; and for inference on
the CPU, ONNX Runtime and OpenVINO. A ratio is the fastest rival's time over ferrodnn's, so above 1 ferrodnn is ahead. A
GPU runs bfloat16 unless --floats says otherwise, and the CPU float32. Weights are random, so nothing is downloaded.

The exit status is 1 after a wrong result, a failure, or a ratio below --at-least or --worst. It needs the packages of
`pip install --group bench`.
"""

import argparse
import json
import sys
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

from model_timing import report
from model_timing.cases import suite
from model_timing.contenders import RIVALS
from model_timing.processes import measure_together


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the models to time, such as 'train.*'")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--floats", default="bf16", choices=["bf16", "tf32", "f32"], help="what a GPU computes in")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--without", nargs="+", default=[], choices=RIVALS, help="quicker, but no result to report")
    parser.add_argument("--together", action="store_true", help="compile all models at once, given cores and memory")
    parser.add_argument("--patience", type=float, default=400, help="seconds to wait for the others to compile")
    parser.add_argument("--at-least", type=float, default=0, help="the least geometric mean of each group")
    parser.add_argument("--worst", type=float, default=0, help="the least ratio of any one model")
    parser.add_argument("--json", type=Path, help="write every figure here, with what stayed in PyTorch")
    options = parser.parse_args()
    known = list(suite(options.device))
    names = [name for name in known if any(fnmatch(name, it) for it in options.patterns)]
    if not names:
        parser.error(f"no model matches {' or '.join(options.patterns)}; there are {', '.join(known)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    results = []
    for batch in [names] if options.together else [[name] for name in names]:
        for result in measure_together(batch, options):
            print(report.line(result), flush=True)
            results = sorted([*results, result], key=lambda it: names.index(it.name))
            if options.json:
                options.json.write_text(json.dumps([asdict(it) for it in results], indent=1))
    print("\n" + report.tables(results))
    groups = report.by_group(results).values()
    is_slow = any(report.mean_ratio(it) < options.at_least or it[0].ratio < options.worst for it in groups)
    return int(is_slow or any(result.failed for result in results))


if __name__ == "__main__":
    sys.exit(main())
