"""Plans in forked children, under Ctrl-C, and without executable memory."""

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
