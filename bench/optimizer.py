"""Times a compiled AdamW step over a BERT's parameters, beside PyTorch's own implementations."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import transformers


def stepper(shapes: list[torch.Size], device: str, compiles: bool, **options: bool) -> Callable[[], object]:
    torch.manual_seed(0)
    parameters = [torch.nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    optimizer = torch.optim.AdamW(parameters, **options)  # type: ignore[arg-type]
    step = torch.compile(optimizer.step, backend="ferrodnn") if compiles else optimizer.step
    return lambda: (step(), parameters)[1]


def seconds(step: Callable[[], object], device: str) -> float:
    repeats, wait = (20, torch.cuda.synchronize) if device == "cuda" else (2, lambda: None)
    wait()
    started = time.perf_counter()
    for _ in range(repeats):
        step()
    wait()
    return (time.perf_counter() - started) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--layers", type=int, default=12)
    args = parser.parse_args()
    with torch.device("meta"):
        model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=args.layers))
    shapes = [parameter.shape for parameter in model.parameters()]
    steps = {
        "ferrodnn": stepper(shapes, args.device, True, foreach=True),
        "fused": stepper(shapes, args.device, False, fused=True),
        "foreach": stepper(shapes, args.device, False, foreach=True),
    }
    for _ in range(4):
        results = {who: step() for who, step in steps.items()}
    torch.testing.assert_close(results["ferrodnn"], results["fused"])
    rounds = [{who: seconds(step, args.device) for who, step in steps.items()} for _ in range(9)]
    times = {who: statistics.median(each[who] for each in rounds) for who in steps}
    ratio = min(times["fused"], times["foreach"]) / times["ferrodnn"]
    print(f"{len(shapes)} tensors: ratio {ratio:.2f}  ms:", *(f"{who} {it * 1e3:.2f}" for who, it in times.items()))


if __name__ == "__main__":
    main()
