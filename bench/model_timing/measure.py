"""Checks one model's result against eager PyTorch, and times its contenders."""

import argparse
import ctypes
import statistics
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from .cases import suite
from .contenders import Call, contenders


@dataclass
class Result:
    """The figures of one model. Each dict is by contender."""

    name: str
    failed: str = ""
    ratio: float = 0
    seconds: dict[str, float] = field(default_factory=dict)
    first_call: dict[str, float] = field(default_factory=dict)
    """Seconds, compilation included."""
    error: dict[str, float] = field(default_factory=dict)
    """The relative L2 distance from eager."""
    absent: dict[str, str] = field(default_factory=dict)
    """Why a rival could not run the model."""
    peak_mib: dict[str, int] = field(default_factory=dict)
    kernels: dict[str, dict[str, float]] = field(default_factory=dict)
    """Milliseconds on the GPU in one call. Kernels that overlap add up to more than the call."""
    subgraphs: int = 0
    report: str = ""


class Contest:
    """One model's contenders, which are compiled, warm and checked once it is made."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        import ferrodnn.torch

        # Keeps large blocks in the heap, or everyone would mostly pay for page faults.
        for option, value in [(-3, 1 << 30), (-1, 1 << 30), (-4, 0)]:  # M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, M_MMAP_MAX
            ctypes.CDLL(None).mallopt(option, value)
        torch.backends.cudnn.benchmark = True
        torch.manual_seed(0)
        self._gpu, self._is_training = options.device == "cuda", name.startswith("train.")
        with torch.device(options.device):
            self._case = case = suite(options.device)[name]()
        case.model.train(self._is_training)
        is_narrow = self._gpu and options.floats == "bf16"
        if not is_narrow:
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options.floats == "tf32"
        if is_narrow and not self._is_training:
            case.model.bfloat16()
            case.inputs = tuple(x.bfloat16() if x.is_floating_point() else x for x in case.inputs)

        self._result = Result(name)
        self._calls: dict[str, Call] = {}
        self._outputs: dict[str, Tensor] = {}
        for who, make in contenders(case, self._is_training, options.device, is_narrow).items():
            if who in options.without:
                continue
            try:
                self._enter(who, make)
            except Exception:
                if who in ("eager", "ferrodnn"):
                    raise
                self._result.absent[who] = traceback.format_exc(0).strip()[:200]
        reports = ferrodnn.torch.reports()
        self._result.subgraphs = sum(report.subgraphs for report in reports)
        self._result.report = "\n".join(map(str, reports))
        self._check()

    def measure(self, rounds: int) -> Result:
        """The contenders take turns, and each one's figure is its median."""
        result, calls = self._result, self._calls
        turns = [{who: self._seconds(call) for who, call in calls.items()} for _ in range(rounds)]
        result.seconds = {who: statistics.median(turn[who] for turn in turns) for who in calls}
        result.ratio = min(result.seconds[who] for who in calls if who != "ferrodnn") / result.seconds["ferrodnn"]
        if self._gpu:
            result.kernels = {who: self._kernels(call) for who, call in calls.items() if who != "eager"}
        return result

    def _enter(self, who: str, make: Callable[[], Call]) -> None:
        self._case.reset()
        if self._gpu:
            torch.cuda.reset_peak_memory_stats()
        started = self._now()
        call = make()
        call()
        self._result.first_call[who] = self._now() - started
        if self._gpu and "inductor" not in who:
            self._result.peak_mib[who] = torch.cuda.max_memory_allocated() >> 20
        call()
        self._outputs[who] = output = self._output(call)
        eager = self._outputs["eager"]
        self._result.error[who], self._calls[who] = ((output - eager).norm() / eager.norm()).item(), call

    def _output(self, call: Call) -> Tensor:
        """The model's result, or in training the start of each gradient."""
        self._case.reset()
        output = call()
        gradients = [it.grad.flatten()[:4096] for it in self._case.model.parameters() if it.grad is not None]
        return (torch.cat(gradients) if gradients else output).double().cpu()

    def _check(self) -> None:
        errors, outputs = self._result.error, self._outputs
        # Deep models amplify rounding for every compiler, so Inductor's own distance from eager widens the limit.
        limit = max(5e-2 if self._gpu or self._is_training else 1e-3, 3 * errors.get("inductor", 0))
        if self._is_training and any(isinstance(it, nn.Dropout) and it.p > 0 for it in self._case.model.modules()):
            # Each contender draws other masks, so only the size of the gradients can be compared.
            errors["ferrodnn"], limit = abs(outputs["ferrodnn"].norm() / outputs["eager"].norm() - 1).item(), 0.25
        if not errors["ferrodnn"] <= limit:
            raise ArithmeticError(f"the error {errors['ferrodnn']:.1e} is above {limit:.1e}")

    def _seconds(self, call: Call) -> float:
        self._case.reset()
        time.sleep(0.1)  # lets the previous contender's threads stop spinning
        call()
        repeats, started = 0, self._now()
        while repeats < (10 if self._gpu else 1) or (repeats < 30 and time.perf_counter() < started + 0.1):
            call()
            repeats += 1
        return (self._now() - started) / repeats

    def _kernels(self, call: Call) -> dict[str, float]:
        self._case.reset()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            call()
            torch.cuda.synchronize()
        totals: Counter[str] = Counter()
        for event in profile.events():
            totals[event.name[:70]] += event.device_time / 1e3
        return dict(totals.most_common())

    def _now(self) -> float:
        """The time once the device is idle."""
        if self._gpu:
            torch.cuda.synchronize()
        return time.perf_counter()
