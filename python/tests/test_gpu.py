"""What only a GPU has. These run with FERRODNN_DEVICE=cuda."""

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
