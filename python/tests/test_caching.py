"""A second process finds the traced graphs on disk, and only those that are right for it."""

import copy
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional as F
from torch.testing import assert_close

from ferrodnn.torch import _caching, _trace_store, backend, clear_reports, reports

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRODNN_CACHE_DIR", str(tmp_path))
    return tmp_path / "traces"


def anew(function, **options):
    """Compiles as a new process would."""
    torch.compiler.reset()
    counters.clear()
    clear_reports()
    return torch.compile(function, backend=backend, **options)


def hits():
    return counters["aot_autograd"]["autograd_cache_hit"]


def entries(store):
    return sorted(store.glob("*/*"))


PROCESS = """
import copy, sys, torch, ferrodnn.torch
from torch._dynamo.utils import counters
device = sys.argv[1]
torch.backends.cudnn.allow_tf32 = False
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.GELU()).to(device)
eager, compiled = copy.deepcopy(model), torch.compile(model, backend=ferrodnn.torch.backend)
for side in (8, 9, 12):
    x = torch.randn(2, 3, side, side, device=device)
    results = [it(x) for it in (compiled, eager)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    for result in results:
        result.square().mean().backward()
    for ours, theirs in zip(model.parameters(), eager.parameters()):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
torch.testing.assert_close(model.state_dict(), eager.state_dict())
print(*(counters["aot_autograd"][f"autograd_cache_{it}"] for it in ("miss", "hit")))
"""


def test_a_second_process_trains_without_tracing(device):
    command = [sys.executable, "-c", PROCESS, device]
    assert [subprocess.check_output(command).split() for _ in range(2)] == [[b"2", b"0"], [b"0", b"2"]]


def test_constants_updates_and_what_stays_in_pytorch_are_kept(device):
    def function(x, total):
        total += x.sum()
        y = (x * torch.tensor([1.0, 2.0, 3.0], device=x.device)).cumprod(1)
        return y[x[:, 0].argsort()].flatten()[x.shape[0] // 2 :].to(torch.float64), x.t()

    summaries = []
    for expected_hits in (0, 1):
        compiled = anew(function, dynamic=True)
        for rows in (4, 7):
            x, totals = torch.randn(rows, 3, device=device), [torch.ones([], device=device) for _ in range(2)]
            assert_close((compiled(x, totals[0]), totals[0]), (function(x, totals[1]), totals[1]))
        assert hits() == expected_hits
        summaries.append(list(map(str, reports())))
    assert summaries[0] == summaries[1]


def test_dropout_and_checkpoints_repeat_their_results(device):
    layer, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Tanh()).to(device), torch.randn(5, 8, device=device)

    def function(x):
        return torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False).sum()

    def gradient():
        torch.manual_seed(1)
        return torch.autograd.grad(anew(function)(x), layer[0].weight)

    assert_close(gradient(), gradient(), atol=0, rtol=0)
    assert hits() == 1


def test_the_code_inside_a_checkpoint_is_part_of_the_key():
    def checkpointed(inner):
        return lambda x: torch.utils.checkpoint.checkpoint(lambda x: inner(x) * 2, x, use_reentrant=False)

    x = torch.ones(3, requires_grad=True)
    for inner in (torch.sin, torch.tanh, torch.sin):
        assert_close(anew(checkpointed(inner))(x), inner(x) * 2)
    assert hits() == 1


def test_a_custom_gradient_may_change():
    x = torch.ones(3, requires_grad=True)
    for factor in (2, 3):

        class Scaled(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.sin())
            backward = staticmethod(lambda _, dy, factor=factor: dy * factor)

        y = anew(lambda x, function=Scaled: function.apply(x).sum(), fullgraph=True)(x)
        assert torch.autograd.grad(y, x)[0].tolist() == [factor] * 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_may_be_retained(dynamic):
    x = torch.randn(4, 4, requires_grad=True)
    [expected] = torch.autograd.grad((x @ x).sin().sum(), x)
    for _ in range(2):
        loss = anew(lambda x: (x @ x).sin().sum(), dynamic=dynamic)(x)
        for _ in range(2):
            assert_close(torch.autograd.grad(loss, x, retain_graph=True)[0], expected)


def test_an_entry_brings_its_guards():
    def function(x):
        return x[:5] * 2

    for sizes in ([8, 3], [8, 3], [3, 8]):
        compiled = anew(function, dynamic=True)
        for x in map(torch.randn, sizes):
            assert_close(compiled(x), function(x))
    assert hits()


def attend(x):
    return F.scaled_dot_product_attention(x, x, x) @ x.mT * torch.ones(1)


@pytest.mark.parametrize(
    "state",
    [
        lambda: torch.autocast("cpu", torch.bfloat16),
        lambda: torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        lambda: torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.no_grad,
        torch.inference_mode,
    ],
)
def test_other_global_state_is_traced_again(state):
    x = torch.randn(1, 2, 4, 8, requires_grad=True)
    anew(attend)(x)
    with state():
        assert anew(attend)(x).dtype == attend(x).dtype and not hits()
    assert_close(anew(attend)(x), attend(x))
    assert hits() == 1


def test_other_inputs_options_or_code_are_traced_again(monkeypatch):
    def function(x):
        return x.as_strided([2, 2], [1, 2]) + 1

    whole = torch.arange(20.0)
    for x in (whole[:8], whole[4:12], whole[:16:2], whole[:8].double(), whole[:9]):
        assert_close(anew(function)(x), function(x))
        assert not hits()
    anew(function, options={"ferrodnn.fusion": False})(x)
    assert not hits()
    monkeypatch.setattr(_caching, "_our_code", lambda: "edited")
    anew(function)(x)
    assert not hits()


def test_inputs_that_share_memory_are_not_cached():
    def function(a, b):
        a += 1
        return b * 2

    anew(function)(torch.zeros(4), torch.zeros(4))
    shared = torch.zeros(4)
    assert anew(function)(shared[:], shared[:]).tolist() == [2] * 4 and not hits()


def test_a_custom_operation_is_not_cached(store):
    for factor in (2, 3):
        with torch.library._scoped_library("cached", "DEF") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x, factor=factor: x * factor, "CompositeImplicitAutograd")
            assert anew(lambda x: torch.ops.cached.scale(x) + 1)(torch.ones(2)).tolist() == [factor + 1] * 2
    assert not entries(store)


def test_new_weights_are_used():
    first, x = nn.Linear(4, 4), torch.randn(3, 4)
    second = copy.deepcopy(first)
    second.reset_parameters()
    with torch.no_grad():
        for model in (first, second):
            assert_close(anew(model, options={"freeze": True})(x), model(x))
    assert hits() == 1


def test_a_damaged_entry_is_replaced(store):
    def function(x):
        return x + 0x7654321

    x = torch.arange(3)
    anew(function)(x)
    # The first still unpickles, as a graph that adds another number.
    for damage in (lambda it: it.replace(b"\x21\x43\x65\x07", b"\x22\x43\x65\x07"), lambda it: it[:100]):
        [file] = entries(store)
        whole = file.read_bytes()
        assert damage(whole) != whole
        file.write_bytes(damage(whole))
        assert_close(anew(function)(x), function(x))
        assert not hits()
    anew(function)(x)
    assert hits() == 1


def test_what_a_killed_writer_leaves_is_passed_over(store):
    def function(x):
        return x * 3

    anew(function)(torch.ones(2))
    [file] = entries(store)
    # PyTorch writes an entry under such a name, and then renames it.
    file.with_name(".1234.5678.tmp").write_bytes(file.read_bytes()[:100])
    assert anew(function)(torch.ones(2)).tolist() == [3, 3] and hits() == 1


def test_a_store_that_cannot_be_written_only_costs_time(store):
    store.write_text("no directory")
    assert anew(lambda x: x + 1)(torch.ones(2)).tolist() == [2, 2]


def test_the_keys_used_last_are_kept(store, monkeypatch):
    monkeypatch.setattr(_trace_store, "MOST_KEYS", 2)
    for size in (2, 3, 2, 4, 2):
        anew(lambda x: x + 1)(torch.ones(size))
    assert hits() == 1 and len(entries(store)) == 2


def test_pytorch_s_switch_turns_it_off(store):
    with torch._functorch.config.patch(enable_autograd_cache=False):
        anew(lambda x: x + 1)(torch.ones(2))
    assert not entries(store)
