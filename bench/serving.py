"""A serving loop: threads share one model, and send it requests of random sizes.

After each tenth of the requests it notes the resident memory, and the part of glibc's heap that is in use. Then it repeats
each request alone, and fails if any bits differ. Each front end runs in a process of its own.
"""

import argparse
import ctypes
import hashlib
import itertools
import resource
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy
from encoder import FRONT_ENDS, WIDTH, random_layers


def resident_mib() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


class Heap(ctypes.Structure):
    """`struct mallinfo2`."""

    _fields_ = [
        ("_", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("_", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("_", ctypes.c_size_t * 2),
    ]


def in_use_mib() -> int:
    heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))()
    return (heap.mapped + heap.used) >> 20


def serve(front_end: str, args: argparse.Namespace) -> int:
    """How many answers differ from those of single runs."""
    encoder = FRONT_ENDS[front_end](random_layers(args.layers))()
    # Dynamo traces for each axis of size 1, and once for each thread that asks meanwhile, until it gives up.
    for batch, tokens in itertools.product((2, 1), (3, 1)):
        encoder(numpy.ones((batch, tokens, WIDTH), "float32"))

    def answer(request: int) -> bytes:
        random = numpy.random.default_rng(request)
        shape = (random.integers(args.batch) + 1, random.integers(args.tokens) + 1, WIDTH)
        return hashlib.sha256(encoder(random.random(shape, "float32")).tobytes()).digest()

    answers, resident, in_use = [], [], []
    with ThreadPoolExecutor(args.threads) as pool:
        for tenth in numpy.array_split(range(args.requests), 10):
            answers += pool.map(answer, tenth)
            resident.append(resident_mib())
            in_use.append(in_use_mib())
    differing = sum(answer(request) != first for request, first in enumerate(answers))
    print(
        f"{front_end}: {differing} of {len(answers)} answers differ; MiB resident {resident}, in use {in_use}",
        flush=True,
    )
    return differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--front-ends", nargs="+", choices=FRONT_ENDS, default=list(FRONT_ENDS))
    for name, default in {"requests": 10_000, "threads": 8, "layers": 2, "batch": 8, "tokens": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args, differing = parser.parse_args(), 0
    for front_end in args.front_ends:
        with ProcessPoolExecutor(1) as process:
            differing += process.submit(serve, front_end, args).result()
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
