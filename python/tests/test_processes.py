"""Plans in forked children and containers, under Ctrl-C, when killed, and without executable memory."""

import os
import shutil
import signal
import subprocess
import sys

import numpy
import pytest

import ferrodnn

FORK = """
import multiprocessing, numpy, torch
{before}
def run(plan=None):
    import ferrodnn
    a, graph = numpy.ones((512, 512), "float32"), ferrodnn.Graph()
    x = graph.tensor_like(a, name="x")
    graph.output(graph.matmul(x, x), name="y")
    plan = plan or graph.build()
    assert (plan.execute({{"x": a}})["y"] == 512).all()
    return plan
for arguments in {arguments}:
    child = multiprocessing.get_context("fork").Process(target=run, args=arguments, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
"""


@pytest.mark.parametrize(
    ("before", "arguments"),
    [("", "[(run(),), ()]"), ("torch.ones(1 << 22).exp()", "[()]")],
    ids=["after_a_plan", "after_pytorch"],
)
def test_a_plan_runs_in_a_forked_child(before, arguments):
    pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", FORK.format(before=before, arguments=arguments)], check=True)


@pytest.mark.parametrize(("engine", "side"), [("cpu", 1 << 19), ("reference", 1 << 16)])
def test_a_signal_stops_a_kernel_between_jobs(engine, side):
    def interrupt(*_):
        raise KeyboardInterrupt

    # Minutes of work in one kernel, on little memory.
    graph, ones = ferrodnn.Graph(), numpy.ones((side, 1), "float32")
    rows = graph.tensor([side, side], [1, 0])
    graph.output(graph.reduction("add", rows, y=graph.tensor([side, 1])), name="sums")
    plan, sums = graph.build(engine=engine), numpy.zeros((side, 1), "float32")
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            plan.execute({rows: numpy.broadcast_to(ones, (side, side)), "sums": sums})
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert (sums == 0).any(), "it ran to the end"


NO_EXECUTABLE_MEMORY = """
import ctypes, sys, numpy, ferrodnn
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
    sys.exit(77)
a, graph = numpy.linspace(-3, 3, 1001, dtype="float32"), ferrodnn.Graph()
graph.output(graph.pointwise("tanh_fwd", graph.tensor_like(a, name="x")), name="y")
plan = graph.build()
assert "interpreted" in str(plan), plan
numpy.testing.assert_allclose(plan.execute({"x": a})["y"], numpy.tanh(a.astype(float)), rtol=3e-7)
"""


def test_a_host_that_refuses_executable_memory_gets_the_interpreter():
    status = subprocess.run([sys.executable, "-c", NO_EXECUTABLE_MEMORY], check=False).returncode
    if status == 77:
        pytest.skip("this kernel cannot refuse executable memory")
    assert status == 0


# In a mount namespace of its own, plain files stand in for both versions of the control groups.
ONE_CPU = """
mount -t tmpfs none /sys/fs/cgroup || exit
for group in $(cut -d: -f3 /proc/self/cgroup); do
    mkdir -p /sys/fs/cgroup/cpu$group /sys/fs/cgroup$group
    echo 100000 | tee /sys/fs/cgroup/cpu$group/cpu.cfs_quota_us > /sys/fs/cgroup/cpu$group/cpu.cfs_period_us
    echo 100000 100000 | tee /sys/fs/cgroup$group/cgroup.controllers > /sys/fs/cgroup$group/cpu.max
done
exec "$@"
"""
THREADS = r"""
import re, ferrodnn
def threads():
    graph = ferrodnn.Graph()
    graph.output(graph.tensor([512, 512]) @ graph.tensor([512, 512]))
    return re.search(r"(\d+) thread", str(graph.build()))[1]
alone = threads()
import torch
torch.set_num_threads(2)
print(alone, threads())
"""


def test_threads_keep_to_a_cpu_quota_with_or_without_pytorch():
    pytest.importorskip("torch")
    contained = ["unshare", "--map-root-user", "--mount", "sh", "-c", ONE_CPU, "sh"]
    if not shutil.which("unshare") or subprocess.run([*contained, "true"], check=False).returncode:
        pytest.skip("this host allows no mount namespace")
    assert subprocess.check_output([*contained, sys.executable, "-c", THREADS], text=True).split() == ["1", "1"]


def test_binding_pytorch_s_threads_to_cores_does_not_count_as_a_quota():
    pytest.importorskip("torch")
    bound = os.environ | {"OMP_PROC_BIND": "true"}
    alone, with_pytorch = subprocess.check_output([sys.executable, "-c", THREADS], text=True, env=bound).split()
    assert int(with_pytorch) == min(int(alone), 2)


TUNE = """
import resource, signal, sys, ferrodnn
graph = ferrodnn.Graph()
graph.output(graph.tensor([8, int(sys.argv[1])]) @ graph.tensor([int(sys.argv[1]), 8]))
if "killed" in sys.argv:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))  # so it ends in the middle of its first file
graph.autotune()
"""


def test_a_kill_while_a_tuning_result_is_written_loses_nothing(tmp_path):
    def tune(*arguments):
        environment = os.environ | {"FERRODNN_CACHE_DIR": str(tmp_path)}
        return subprocess.run([sys.executable, "-B", "-c", TUNE, *arguments], env=environment, check=False).returncode

    def results():
        return {file.name: file.read_bytes() for file in tmp_path.glob("tuning/*.json")}

    assert tune("8") == 0
    before = results()
    assert tune("16", "killed") == -signal.SIGXFSZ
    assert results() == before and len(list(tmp_path.glob("tuning/*"))) == 2
    assert tune("16") == 0 and len(results()) == 2
