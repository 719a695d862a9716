"""What only a GPU has. These run with FERRODNN_DEVICE=cuda."""

import gc
import os
import subprocess
import sys

import pytest

import ferrodnn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif("cuda" not in os.environ.get("FERRODNN_DEVICE", ""), reason="no GPU was asked for")

RESTORE = """
import sys, pathlib, pytest, torch, ferrodnn
plan = ferrodnn.Plan.from_bytes(pathlib.Path(sys.argv[1]).read_bytes(), "cuda")
ones = torch.ones(64, 64, dtype=torch.bfloat16, device="cuda")
assert torch.equal(plan.execute({"a": ones, "b": ones})["c"], 64 * ones)
other = ferrodnn.Graph()
other.output(other.pointwise("tanh_fwd", other.tensor_like(torch.ones(3))))
with pytest.raises(ferrodnn.Error, match="NVRTC"):
    other.build("cuda")
"""


def test_a_saved_plan_runs_without_the_compiler_or_the_cache(device, tmp_path):
    graph, like = ferrodnn.Graph(torch.bfloat16), torch.ones(64, 64, dtype=torch.bfloat16)
    graph.output(graph.matmul(graph.tensor_like(like, name="a"), graph.tensor_like(like, name="b")), name="c")
    (tmp_path / "plan").write_bytes(graph.build(device).to_bytes())
    bare = {"FERRODNN_NVRTC": str(tmp_path / "missing.so"), "FERRODNN_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", RESTORE, tmp_path / "plan"], env=os.environ | bare, check=True)


def two_products(device, **options):
    """A plan for `x @ w @ w`, which needs a workspace."""
    graph = ferrodnn.Graph()
    x, w = (graph.tensor([256, 256], name=name) for name in "xw")
    graph.output(graph.matmul(graph.matmul(x, w), w), name="y")
    plan = graph.build(device, **options)
    assert plan.workspace_size
    return plan


def hold_up(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


def test_another_stream_waits_for_the_inputs(device):
    plan, own, other = two_products(device), torch.cuda.Stream(), torch.cuda.Stream()
    x, w = torch.zeros(256, 256, device=device), torch.eye(256, device=device)
    plan.execute({"x": x.add_(0), "w": w})
    torch.cuda.synchronize()
    hold_up(own)
    with torch.cuda.stream(own):
        y = plan.execute({"x": x.add_(3), "w": w}, stream=other.cuda_stream)["y"]
    torch.cuda.synchronize()
    assert (y == 3).all()


def test_memory_is_not_reused_while_another_stream_needs_it(device):
    plan, other, w = two_products(device), torch.cuda.Stream(), torch.eye(256, device=device)
    for _ in range(2):
        hold_up(other)
        y = plan.execute({"x": torch.full_like(w, 3), "w": w}, stream=other.cuda_stream)["y"]
        # These would take the places of the input and of the workspace.
        later = [
            torch.full([size], 7, dtype=torch.uint8, device=device) for size in (w.nbytes, plan.workspace_size) * 2
        ]
        torch.cuda.synchronize()
        assert (y == 3).all() and all((it == 7).all() for it in later)


@pytest.mark.parametrize("is_given", [False, True])
def test_cupys_current_stream_is_followed(is_given, device):
    cupy = pytest.importorskip("cupy")
    plan, other = two_products(device), torch.cuda.Stream()
    with cupy.cuda.Stream(non_blocking=True) as own:
        for value in (2, 3):
            hold_up(other)
            hold_up(torch.cuda.ExternalStream(own.ptr))
            arrays = {"x": cupy.full((256, 256), value, "float32"), "w": cupy.eye(256, dtype="float32")}
            y = plan.execute(arrays, stream=other.cuda_stream if is_given else None)["y"]
            assert (y == value).all()


def test_jaxs_arrays_run_with_a_workspace_of_ours(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp, plan = pytest.importorskip("jax.numpy"), two_products(device)
    assert plan.workspace_size
    for value in (2, 3):
        y = plan.execute({"x": jnp.full((256, 256), value, "float32"), "w": 2 * jnp.eye(256, dtype="float32")})["y"]
        assert isinstance(y, jnp.ndarray) and (y == 4 * value).all()


def test_managed_memory_is_read_and_written(device):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        x, w, y = cupy.full((256, 256), 3, "float32"), 2 * cupy.eye(256, dtype="float32"), cupy.zeros((256, 256), "f")
    two_products(device).execute({"x": x, "w": w, "y": y})
    assert (y == 12).all()


def test_a_captured_graph_outlives_its_plan(device):
    x, captured = torch.ones(256, 256, device=device), torch.cuda.CUDAGraph()
    plan = two_products(device, constants={"w": 2 * torch.eye(256)})
    with torch.cuda.graph(captured):
        y = plan.execute({"x": x})["y"]
    del plan
    gc.collect()
    successor = two_products(device, constants={"w": torch.zeros(256, 256)}, knobs={"ferrodnn.variant": 3})
    x.fill_(3)
    captured.replay()
    assert (y == 12).all() and (successor.execute({"x": x})["y"] == 0).all()


def test_dropping_a_plan_does_not_spoil_a_capture(device):
    x, captured = torch.ones(4, device=device), torch.cuda.CUDAGraph()
    plan = two_products(device, constants={"w": torch.eye(256)})
    with torch.cuda.graph(captured):
        del plan
        gc.collect()
        y = x * 2
    captured.replay()
    assert (y == 2).all()


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_training_attention_is_taken_over_from_each_of_pytorchs_kernels(kernel, dropout, device):
    from test_torch import assert_is_whole, compiled, with_gradients
    from torch.nn.attention import SDPBackend, sdpa_kernel

    is_seen = torch.ones(64, 64, dtype=torch.bool, device=device).tril()
    masking = {"is_causal": True} if kernel == "FLASH_ATTENTION" else {"attn_mask": is_seen}

    def attend(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout, **masking)

    def written_out(q, k, v):
        return (torch.where(is_seen, q @ k.mT / 8, -torch.inf).softmax(-1) * (ours[0] != 0) / (1 - dropout)) @ v

    # With the identity for values, the result shows what was dropped.
    inputs = [*torch.randn(2, 2, 4, 64, 64), torch.eye(64).repeat(2, 4, 1, 1)]
    inputs = [x.to(device, torch.bfloat16).requires_grad_() for x in inputs]
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        ours = with_gradients(compiled(attend), inputs)
    assert_is_whole()
    assert abs((ours[0][..., is_seen] == 0).float().mean() - dropout) < 0.03
    for got, wanted in zip(ours, with_gradients(written_out, [x.detach().float().requires_grad_() for x in inputs])):
        assert (got - wanted).norm() < 1e-2 * wanted.norm()
