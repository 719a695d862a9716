"""Eager PyTorch defines the result: its promotion, wrapping, truncation and rounding."""

import math

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from torch import bfloat16, float16, float32, float64, int8, int32, int64, uint8
from torch.utils.checkpoint import checkpoint

from ferrodnn.torch import reports

pytestmark = pytest.mark.usefixtures("fresh_compiler")

INF, NAN = math.inf, math.nan
WILD = [2.75, -2.75, 300.5, -300.5, 3e10, -3e10, 1e30, INF, NAN]

# Each has a function, and the values and type of each input.
EXACT = {
    "int32_wraps": (lambda x: (x + x).long() + (x * x).long() - x.neg().abs(), ([2_000_000_000, -(2**31), 7], int32)),
    "bytes_wrap": (lambda x, y: (x * 3 - 7 > 100, y**3, x + x), ([0, 200, 255], uint8), ([-128, 5, 127], int8)),
    "narrowing_wraps": (lambda x: (x.int(), x.to(uint8), x.sum(dtype=int32)), ([2**40 + 5, -(2**31) - 1], int64)),
    "scalars_wrap": (lambda x, y: (x + y, x == y, x == 2**32 + 1), ([1, 2], int32), (2**32 + 1, int64)),
    "floats_truncate": (lambda x: (x.long(), x.int(), x.double().int(), x[:2].to(uint8)), (WILD, float32)),
    "fills_truncate": (
        lambda x, y: (x.masked_fill(x > 5, 2.75), x.masked_fill(x < 6, y)),
        ([5, 6], int64),
        (-2.75, float32),
    ),
    "bounds_truncate": (lambda x: (F.hardtanh(x, -1.7, 2.7), x.clamp(-1.7, 2.7)), ([-5, 0, 5], int64)),
    "terms_convert_first": (
        lambda x: (x.sum(dtype=int64), (x * 700).sum(dtype=float16) > 0),
        ([0.75, 1.75, 100], float32),
    ),
    "compares_in_floats": (
        lambda x, y: (x == y, x > 2048.5, x.half() == 2049),
        ([2049, 2**24 + 1], int64),
        ([2048, 1], float16),
    ),
    "compares_with_scalars": (lambda x, y: (x == y, x == 0.1, x.half() <= 0.1), ([0.1, 0.3], float32), (0.1, float64)),
    "compares_doubles": (lambda x, y: (x < y, x.logical_and(y - x)), (1, float64), (1 + 1e-12, float64)),
    "powers_promote": (lambda x: (x**2.0, x**2, (x > 0) ** 3), ([2**32, -3], int64)),
    "roots_of_halves": (lambda x: (x**0.5, x.float() ** 0.5), ([-INF, 4, -1], float16)),
    "casts_round": (lambda x: (x - x.half().float(), x - x.bfloat16()), ([2049, 1 + 2**-12, 0.1], float32)),
    "comparisons_round": (
        lambda x: ((x * 3 == 2048 * 3 + 8).sum(), (x * 3).float(), (x / 3).floor()),
        ([2050, 6146], float16),
    ),
    "halves_overflow": (lambda x, y: (x * 1e5, x + y, x / 1e5), ([-6e4, 1e-3], float16), (1e5, float32)),
    "sums_beside_floats": (lambda x, y: (x.sqrt() * y == 0.3).sum(), ([1, 4], float32), ([0.3, 0.15], float32)),
    "long_products": (
        lambda a: (a @ a.T, a.int() @ a.T.int()) if a.is_cpu else a * a,
        ([[2**40 + 1, 3], [2**23 + 1, -1]], int64),
    ),
    "factors_truncate": (lambda a: torch.addcmul(a, a, a, value=1.5), ([3, 4], int64)),
    "zero_times_nan": (lambda x: (torch.add(x, x, alpha=0), F.hardsigmoid(x), x.clamp(1, 2)), ([INF, NAN, 3], float32)),
}


def compiled(function):
    return torch.compile(function, backend="ferrodnn", fullgraph=True)


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    output = function(*inputs)
    return output, *torch.autograd.grad(output.sum(), inputs)


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", EXACT)
def test_ferrodnn_gives_eagers_bits(name, device):
    function, *given = EXACT[name]
    inputs = [torch.tensor(values, dtype=dtype, device=device) for values, dtype in given]
    assert_equal(compiled(function)(*inputs), function(*inputs))
    assert not reports()[0].left, str(reports()[0])


@pytest.mark.parametrize("dtype", [float32, bfloat16])
def test_a_product_that_is_scaled_by_zero(dtype, device):
    def function(term, a):
        return (
            torch.addmm(term, a, a, alpha=0),
            torch.baddbmm(term, a[None], a[None], alpha=0),
            term.addmm(a, term, beta=0),
        )

    inputs = [torch.full((2, 2), value, dtype=dtype, device=device) for value in (1, INF)]
    assert_equal(compiled(function)(*inputs), function(*inputs))


def test_a_lazily_negated_tensor_keeps_its_sign(device):
    z = torch.tensor([1 + 5j, 2 - 3j], device=device)
    assert compiled(lambda z: z.conj().imag * 2)(z).tolist() == [-10, 6]
    assert compiled(lambda x: x * 2)(z.conj().imag).tolist() == [-10, 6]


@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize("budget", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("extreme", [lambda y: y.amax((2, 3)), lambda y: y.min()], ids=["amax", "min"])
def test_the_gradient_of_an_extreme_finds_its_element(dtype, budget, extreme, device):
    def function(x, w, shift):
        y = F.gelu(F.batch_norm(F.conv2d(x, w), None, None, training=True) * 0.7)
        return extreme(y * 1.3 + shift)

    inputs = [torch.randn(shape, device=device).to(dtype) for shape in [(4, 8, 12, 12), (8, 8, 3, 3), (4, 8, 10, 10)]]
    with torch._functorch.config.patch(activation_memory_budget=budget):
        output, *gradients = with_gradients(compiled(function), *inputs)
    assert all(gradient.isfinite().all() for gradient in gradients)
    torch.testing.assert_close(gradients[2].sum().item(), float(output.numel()), rtol=1e-2, atol=0)
    if dtype == float32:
        wanted = with_gradients(function, *(x.double() for x in inputs))
        torch.testing.assert_close([output, *gradients], list(wanted), rtol=1e-3, atol=1e-3, check_dtype=False)


@pytest.mark.parametrize("budget", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_backward_has_the_random_numbers_of_forward(budget, is_checkpointed, device):
    def noisy(x):
        return F.dropout(x, 0.5) * torch.rand_like(x) * F.dropout(torch.ones_like(x), 0.25)

    function = (lambda x: checkpoint(noisy, x, use_reentrant=False)) if is_checkpointed else noisy
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y, gradient = with_gradients(compiled(function), torch.ones(256, device=device))
    torch.testing.assert_close(gradient, y)
    assert 0.2 < (y != 0).float().mean() < 0.55
