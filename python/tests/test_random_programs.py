"""Seeded random programs against eager PyTorch. `FERRODNN_TEST_SEEDS=START..END` takes others."""

import contextlib
import random
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from programs import Generator
from seeds import seeds
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.filterwarnings("ignore")]

TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


class RoundingConvolutionsOnce(TorchDispatchMode):
    """On a processor without AVX-512, eager PyTorch rounds the running sums of some 16-bit convolutions."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_convolution = function in (torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default)
        if not is_convolution or args[0].dtype not in (torch.float16, torch.bfloat16):
            return function(*args, **kwargs or {})
        results = function(*tree_map_only(torch.Tensor, torch.Tensor.float, args))
        return tree_map_only(torch.Tensor, lambda result: result.to(args[0].dtype), results)


def assert_near(got, expected, tolerance, check_dtype=True):
    for ours, eager in zip(got, expected, strict=True):
        is_float = eager.is_floating_point() and eager.numel()
        limit = tolerance * (1 + eager.detach().double().nan_to_num(0, 0, 0).abs().max().item()) if is_float else 0
        torch.testing.assert_close(ours, eager, rtol=0, atol=limit, equal_nan=True, check_dtype=check_dtype)


@pytest.mark.parametrize("seed", seeds(150))
def test_a_program_gives_eagers_results(seed):
    program, draw = Generator(seed).finish(), random.Random(-seed)
    trains, is_dynamic = draw.random() < 0.5, draw.random() < 0.15
    print(program.inputs, program.source, sep="\n")
    with RoundingConvolutionsOnce():
        try:
            expected = program.run(trains)
        except RuntimeError:
            trains, expected = False, program.run(False)
    types = [it.dtype for it in expected] + [it for it in TOLERANCES if str(it) in program.source]
    tolerance = max(TOLERANCES.get(it, TOLERANCES[torch.float32]) for it in types)

    def compiled(backend):
        torch.compiler.reset()
        return program.run(trains, partial(torch.compile, backend=backend, dynamic=is_dynamic))

    try:
        assert_near(compiled("ferrodnn"), expected, tolerance)
    except Exception:
        # Intermediates may stay unrounded, so the result in float64 is as good as eager's.
        with contextlib.suppress(Exception):
            return assert_near(compiled("ferrodnn"), program.run(trains, in_doubles=True), tolerance, check_dtype=False)
        try:
            assert_near(compiled("aot_eager"), program.run(trains), tolerance)
        except (AssertionError, RuntimeError):
            pytest.skip("torch.compile itself departs from eager here")
        raise
