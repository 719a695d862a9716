"""Times random graphs with and without fusion, to check that its cost model never makes one slower.

The graphs mix arithmetic, elementary functions, masks compared from integers, casts, reductions, norms, transposes, slices
and GEMMs, at sizes from the first-level cache to memory. The exit status is 1 if a graph is more than --tolerance slower
fused, in each of three timings.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np

import ferrodnn
from ferrodnn import Tensor

CHEAP = ["relu_fwd", "neg", "abs", "floor"]
COSTLY = ["exp", "tanh_fwd", "sigmoid_fwd", "gelu_fwd", "swish_fwd", "erf", "sin", "softplus_fwd"]


class Draw:
    """A random graph of matrices, and values for its inputs."""

    def __init__(self, seed: int) -> None:
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        self.graph = ferrodnn.Graph()
        self.inputs: dict[Tensor, np.ndarray] = {}
        self.rows, self.cols = self.size(8, 4096), self.size(16, 2048)
        self.results = [self.input(self.rows, self.cols)]
        steps = [self.function] * 3 + [self.arithmetic] * 3 + [self.mask, self.integers, self.reduce, self.softmax]
        steps += [self.norm, self.transposed, self.gemm, self.gemm, self.gate, self.siblings, self.column_sums]
        for step in self.random.choices(steps, k=self.random.randint(2, 8)):
            self.results.append(step(self.results[-1]))
        self.graph.output(self.results[-1])

    def size(self, least: int, most: int) -> int:
        unit = self.random.choice([1, 8, 16, 64])
        return -(-int(least * (most / least) ** self.random.random()) // unit) * unit

    def input(self, *dims: int, dtype: str = "float32", scale: float = 1) -> Tensor:
        values = self.values.standard_normal(dims) * scale if dtype == "float32" else self.values.integers(0, 4, dims)
        tensor = self.graph.tensor(dims, data_type=np.dtype(dtype))
        self.inputs[tensor] = values.astype(dtype)
        return tensor

    def partner(self, dtype: str = "float32") -> Tensor:
        return self.input(*self.random.choice([(self.rows, self.cols), (1, self.cols), (self.rows, 1)]), dtype=dtype)

    def function(self, x: Tensor) -> Tensor:
        mode = self.random.choice(CHEAP + COSTLY)
        return self.graph.pointwise(mode, self.graph.pointwise("min_op", x, 4.0) if mode == "exp" else x)

    def arithmetic(self, x: Tensor) -> Tensor:
        earlier = self.random.choice([it for it in self.results if it.dims == x.dims])
        other = self.random.choice([lambda: earlier, self.partner, lambda: self.function(self.partner())])()
        return self.graph.pointwise(self.random.choice(["add", "mul", "sub", "max_op"]), x, other)

    def mask(self, x: Tensor) -> Tensor:
        dtype = self.random.choice(["int64", "int32", "int8"])
        mask = self.graph.pointwise(self.random.choice(["cmp_le", "cmp_eq"]), self.partner(dtype), self.partner(dtype))
        return self.graph.pointwise("binary_select", x, -3.0, mask)

    def integers(self, x: Tensor) -> Tensor:
        dtype = self.random.choice(["int64", "int32", "int8"])
        whole = self.graph.cast(x, y=self.graph.tensor(x.dims, data_type=dtype, is_virtual=True))
        total = self.graph.tensor(x.dims, data_type=dtype, is_virtual=True)
        self.graph.pointwise(self.random.choice(["add", "mul", "div"]), whole, self.partner(dtype), out_0=total)
        return self.graph.cast(total, y=self.graph.tensor(x.dims, data_type="float", is_virtual=True))

    def reduced(self, mode: str, x: Tensor, axis: int) -> Tensor:
        dims = [1, self.cols] if axis == 0 else [self.rows, 1]
        return self.graph.reduction(mode, x, y=self.graph.tensor(dims, is_virtual=True))

    def reduce(self, x: Tensor) -> Tensor:
        return self.graph.pointwise(
            "sub", x, self.reduced(self.random.choice(["avg", "max_op"]), x, self.random.randrange(2))
        )

    def column_sums(self, x: Tensor) -> Tensor:
        self.graph.output(self.reduced("add", x, 0))
        return self.function(x)

    def softmax(self, x: Tensor) -> Tensor:
        powers = self.graph.pointwise("exp", self.graph.pointwise("sub", x, self.reduced("max_op", x, 1)))
        return self.graph.pointwise("div", powers, self.reduced("add", powers, 1))

    def norm(self, x: Tensor) -> Tensor:
        return self.graph.layernorm(x, self.input(1, self.cols), self.input(1, self.cols), 1e-5)[0]

    def transposed(self, x: Tensor) -> Tensor:
        return self.graph.pointwise("add", x, self.graph.view(self.input(self.cols, self.rows), permutation=[1, 0]))

    def times(self, x: Tensor, cols: int) -> Tensor:
        k = x.dims[1]
        if self.random.random() < 0.5:
            return self.graph.matmul(x, self.input(k, cols, scale=k**-0.5))
        return self.graph.matmul(x, self.graph.view(self.input(cols, k, scale=k**-0.5), permutation=[1, 0]))

    def gemm(self, x: Tensor) -> Tensor:
        self.cols = self.size(16, 1024)
        return self.times(x, self.cols)

    def gate(self, x: Tensor) -> Tensor:
        self.cols = self.size(16, 512)
        both = self.times(x, 2 * self.cols)
        gate, up = (self.graph.view(both, start=[0, at], stop=[self.rows, at + self.cols]) for at in (0, self.cols))
        return self.graph.pointwise("mul", self.graph.pointwise("swish_fwd", gate), up)

    def siblings(self, x: Tensor) -> Tensor:
        self.cols = self.size(16, 512)
        self.graph.output(self.times(x, self.cols))
        return self.times(x, self.cols)


def runner(draw: Draw, fuses: bool) -> Callable[[], object]:
    plan = draw.graph.build(knobs={"ferrodnn.fusion": fuses})
    tensors = draw.inputs | dict(plan.execute(draw.inputs))
    return lambda: plan.execute(tensors)


def seconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """Each call's median over the rounds, in which they take turns."""

    def measure(call: Callable[[], object]) -> float:
        samples, end = [], time.perf_counter() + 0.005
        while len(samples) < 3 or time.perf_counter() < end:
            started = time.perf_counter()
            call()
            samples.append(time.perf_counter() - started)
        return min(samples)

    return [
        statistics.median(it) for it in zip(*([measure(call) for call in calls] for _ in range(rounds)), strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 300], metavar=("FIRST", "END"))
    parser.add_argument("--tolerance", type=float, default=0.05)
    options = parser.parse_args()
    gains, slower = {}, []
    for seed in range(*options.seeds):
        draw = Draw(seed)
        calls = [runner(draw, fuses) for fuses in (True, False)]
        for rounds in (5, 15, 45):
            fused, unfused = seconds(calls, rounds)
            if fused <= unfused * (1 + options.tolerance):
                break
        else:
            slower.append(seed)
            print(f"graph {seed}: {fused * 1e6:.0f} µs fused, {unfused * 1e6:.0f} µs unfused")
        gains[seed] = unfused / fused
    mean, worst = statistics.geometric_mean(gains.values()), min(gains, key=gains.__getitem__)
    print(f"{len(gains)} graphs: fusion gains {mean:.2f}×, and at worst {gains[worst]:.2f}× (graph {worst})")
    print(f"{len(slower)} are more than {options.tolerance:.0%} slower fused")
    return bool(slower)


if __name__ == "__main__":
    sys.exit(main())
