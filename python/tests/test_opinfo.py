"""A seeded slice of PyTorch's own operator samples. `FERRODNN_TEST_SEEDS=START..END` takes another."""

import contextlib
import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from seeds import seeds
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.filterwarnings("ignore")]

NAMES = """abs ceil erf exp floor log neg reciprocal rsqrt sin sqrt mul div maximum minimum sigmoid tanh logical_and
logical_or logical_not eq ne gt ge lt le add sub rsub addcmul pow square clone float double half bfloat16 int long bool byte
char zeros_like ones_like new_zeros new_ones tril triu where masked_fill clamp clamp_min sum mean amax amin var var_mean
softmax log_softmax mm bmm addmm baddbmm matmul einsum view reshape unsqueeze squeeze expand permute t transpose select
narrow split split_with_sizes unbind native_batch_norm native_layer_norm relu relu6 silu gelu hardtanh leaky_relu hardsigmoid
hardswish linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d batch_norm instance_norm layer_norm
group_norm rms_norm max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d
adaptive_avg_pool2d adaptive_avg_pool3d scaled_dot_product_attention softmin cross_entropy normalize
cos tan round trunc exp2 expm1 log1p log2 log10 sign sgn frac bitwise_and bitwise_or bitwise_xor bitwise_not
bitwise_left_shift bitwise_right_shift logical_xor fmod remainder floor_divide __rpow__ isnan isinf isposinf isneginf
isfinite lerp addcdiv clamp_max xlogy logit nan_to_num elu celu selu softplus mish glu hardshrink softshrink threshold
prelu logsigmoid mse_loss smooth_l1_loss huber_loss l1_loss binary_cross_entropy_with_logits nll_loss full full_like
new_full fill zero_ eye arange linspace max min prod any all std std_mean aminmax nansum logsumexp linalg.vector_norm
cumsum argmax argmin sort topk histc mv dot addmv addr embedding index_select gather take_along_dim __getitem__
scatter scatter_add scatter_reduce index_put index_add index_copy index_fill index_reduce one_hot cat stack pad
constant_pad_nd slice slice_scatter select_scatter flip roll rot90 repeat pixel_shuffle pixel_unshuffle
channel_shuffle interpolate
unfold diagonal diagonal_scatter diag_embed masked_scatter as_strided as_strided_scatter""".split()  # noqa: SIM905
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
TYPES = [*TOLERANCES, torch.float32, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]


@pytest.fixture(scope="module")
def operations():
    # Importing PyTorch's test utilities would otherwise forbid changes to its flags for good.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends, "disable_global_flags", lambda: None)
        from torch.testing._internal.common_methods_invocations import op_db
    named = (op for op in op_db if op.name.removeprefix("nn.functional.") in NAMES)
    # Those views reach outside their tensor, and so outside the copy that each run gets.
    return [op for op in named if op.variant_test_name != "partial_views" and op.supported_dtypes("cpu") & set(TYPES)]


def run(function, sample, trains):
    """The results, the arguments afterwards, and the gradients."""
    torch.manual_seed(0)
    given = sample.input, sample.args, sample.kwargs
    x, arguments, keywords = given = tree_map_only(
        torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), given
    )
    results = [it for it in tree_leaves(function(x, *arguments, **keywords)) if isinstance(it, torch.Tensor)]
    tensors = [it for it in tree_leaves(given) if isinstance(it, torch.Tensor)]
    if trains and results[0].requires_grad:
        leaves, weights = [it for it in tensors if it.requires_grad], torch.rand(results[0].shape).to(results[0])
        tensors += torch.autograd.grad(results[0], leaves, weights, materialize_grads=True)
    return results + tensors


def without_overflow(op, sample, trains, expected):
    """Eager's intermediates may overflow in float16, where ours stay unrounded. There the result in float64 counts."""

    def widened(x):
        is_half = isinstance(x, torch.Tensor) and x.dtype == torch.float16
        return x.double().requires_grad_(x.requires_grad) if is_half else x

    exact = run(op.op, sample.transform(widened), trains)
    return [eager.where(eager.isfinite(), it.to(eager.dtype)) for eager, it in zip(expected, exact, strict=True)]


def assert_agrees(op, sample, trains, backend, expected, tolerance):
    torch.compiler.reset()
    got = run(torch.compile(lambda *a, **k: op.op(*a, **k), backend=backend), sample, trains)
    for ours, eager in zip(got, expected, strict=True):
        is_float = eager.is_floating_point() and eager.numel()
        limit = max(tolerance, TOLERANCES[eager.dtype]) if is_float else 0
        scale = 1 + float(eager.detach().nan_to_num(0, 0, 0).abs().median()) if is_float else 0
        torch.testing.assert_close(ours, eager, rtol=limit, atol=limit * scale, equal_nan=True)


@pytest.mark.parametrize("seed", seeds(400))
def test_a_sample_gives_eagers_results(seed, operations):
    op, draw = operations[seed % len(operations)], random.Random(seed)
    # Narrow types have ties, whose order `topk` leaves open.
    types = [torch.float32, torch.float64] if op.name == "topk" else TYPES
    dtype = draw.choice([it for it in types if it in op.supported_dtypes("cpu")])
    trains = dtype in op.supported_backward_dtypes("cpu") and dtype.is_floating_point and draw.random() < 0.5
    sample = draw.choice(list(op.sample_inputs("cpu", dtype, requires_grad=trains)))
    print(op.name, dtype, sample.summary())
    expected, tolerance = run(op.op, sample, trains), TOLERANCES.get(dtype, 0)
    try:
        assert_agrees(op, sample, trains, "ferrodnn", expected, tolerance)
    except Exception:
        if dtype == torch.float16 and not all(it.isfinite().all() for it in expected):
            with contextlib.suppress(AssertionError):
                return assert_agrees(
                    op, sample, trains, "ferrodnn", without_overflow(op, sample, trains, expected), tolerance
                )
        try:
            assert_agrees(op, sample, trains, "aot_eager", expected, tolerance)
        except (AssertionError, RuntimeError):
            pytest.skip("torch.compile itself departs from eager here")
        raise
