"""The peak memory of a LoRA step with checkpointing and dropout, eager and compiled. Each runs in a process of its own."""

import argparse
import ctypes
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from torch import nn

M_MMAP_THRESHOLD = -3


class Adapted(nn.Module):
    def __init__(self, base: nn.Linear, rank: int = 8) -> None:
        super().__init__()
        down, up = nn.Linear(base.in_features, rank, bias=False), nn.Linear(rank, base.out_features, bias=False)
        self.base, self.adapter = base, nn.Sequential(nn.Dropout(0.1), down, up)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + self.adapter(x)


def resident(field: str) -> int:
    line = next(it for it in Path("/proc/self/status").read_text().splitlines() if it.startswith(field))
    return int(line.split()[1]) << 10


def peak(args: argparse.Namespace, compiles: bool) -> float:
    """In MiB above the model, with all that a step keeps for the next."""
    # With this, the heap gives freed tensors back to the system, so that the resident memory is that in use.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 1 << 16)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(vocab_size=args.words, num_hidden_layers=args.layers, **sizes)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False).train()
    for layer in model.model.layers:
        layer.self_attn.q_proj, layer.self_attn.v_proj = (
            Adapted(layer.self_attn.q_proj),
            Adapted(layer.self_attn.v_proj),
        )
    model.to(args.device).gradient_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()
    forward = torch.compile(model, backend="ferrodnn") if compiles else model
    ids = torch.randint(args.words, [args.batch, args.tokens], device=args.device)

    def step() -> None:
        forward(ids, labels=ids, use_cache=False).loss.backward()
        model.zero_grad()

    if args.device == "cuda":
        before = torch.cuda.memory_allocated()
        step()
        torch.cuda.reset_peak_memory_stats()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    # Compiling takes memory too, so it is done on a thread whose workspace then goes.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(step).result()
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    step()
    step()
    return (resident("VmHWM") - before) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    for name, default in {"layers": 30, "words": 49152, "batch": 2, "tokens": 256}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        eager, ours = pool.starmap(peak, [(args, False), (args, True)], chunksize=1)
    print(f"MiB: eager {eager:.0f}, ferrodnn {ours:.0f}")


if __name__ == "__main__":
    main()
