"""A process for each model, so that none inherits another's caches, memory or crash."""

import argparse
import multiprocessing
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from typing import Any

from .measure import Contest, Result


def measure_together(names: list[str], options: argparse.Namespace) -> Iterator[Result]:
    """Compiles the models at once, and times them one at a time when all are ready."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ExitStack() as pools:
        shared = options, manager.Barrier(len(names)), manager.Lock()
        # A process that dies breaks its whole pool.
        jobs = {
            pools.enter_context(ProcessPoolExecutor(1, context)).submit(measure_in_turn, name, *shared): name
            for name in names
        }
        for job in as_completed(jobs):
            yield Result(jobs[job], failed="its process died") if job.exception() else job.result()


def measure_in_turn(name: str, options: argparse.Namespace, all_ready: Any, turn: Any) -> Result:
    try:
        try:
            contest = Contest(name, options)
        finally:
            with suppress(threading.BrokenBarrierError):
                all_ready.wait(options.patience)
        with turn:
            return contest.measure(options.rounds)
    except Exception:  # noqa: BLE001 (as text, since PyTorch's exceptions do not all survive pickling)
        return Result(name, failed=traceback.format_exc()[-1500:])
