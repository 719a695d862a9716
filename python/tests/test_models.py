"""Whole models against eager PyTorch. FERRODNN_TEST_FULL_SIZE=1 runs them at their real size."""

import copy
import os

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("timm")
pytest.importorskip("transformers")

import models

from ferrodnn.torch import reports

IS_SMALL = not os.environ.get("FERRODNN_TEST_FULL_SIZE")


def distance(got, want):
    got, want = (torch.cat([tensor.double().flatten() for tensor in each]) for each in (got, want))
    return ((got - want).norm() / want.norm()).item()


def assert_as_close_as_eager(ours, eager, exact):
    """A deep network magnifies rounding errors, so the measure is how far eager f32 itself is from f64."""
    error, eager_error = distance(ours, exact), distance(eager, exact)
    print(f"error {error:.1e}, eager's {eager_error:.1e}")
    assert error <= max(5e-5, 4 * eager_error)


def assert_most_flops_are_ours():
    print(*reports(), sep="\n")
    assert sum(report.flops for report in reports()) >= 19 * sum(report.left_flops for report in reports())
    assert all(report.flops for report in reports())


def three_ways(name, device, layout=torch.contiguous_format):
    model, x = models.create(name, 4, IS_SMALL)
    model, x = model.to(device, memory_format=layout), x.to(device)
    x = x.contiguous(memory_format=layout)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    yield torch.compile(copy.deepcopy(model), backend="ferrodnn"), x
    yield model, x
    yield copy.deepcopy(model).double(), x.double() if x.is_floating_point() else x


@pytest.mark.parametrize("name", models.NAMES)
@pytest.mark.usefixtures("fresh_compiler")
def test_inference(name, device):
    with torch.no_grad():
        assert_as_close_as_eager(*([model.eval()(x)] for model, x in three_ways(name, device)))
    assert_most_flops_are_ours()


@pytest.mark.parametrize(
    "name, layout", [(name, torch.contiguous_format) for name in models.NAMES] + [("resnet50", torch.channels_last)]
)
@pytest.mark.usefixtures("fresh_compiler")
def test_training(name, layout, device):
    def step(model, x):
        model.train().zero_grad()
        output = model(x)
        weights = torch.linspace(0, 1000, output.numel(), device=device).sin().view(output.shape)
        (output * weights).sum().backward()
        buffers = [buffer.clone() for buffer in model.buffers()]
        return [output.detach()], [parameter.grad for parameter in model.parameters()], buffers or [weights]

    for ours, eager, exact in zip(*[step(model, x) for model, x in list(three_ways(name, device, layout))]):
        assert_as_close_as_eager(ours, eager, exact)
    assert_most_flops_are_ours()
