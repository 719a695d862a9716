"""Quantized products give eager's results, and frozen weights stay quantized."""

import copy
import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from torch import nn

from ferrodnn.torch import _segment, reports

pytestmark = pytest.mark.usefixtures("fresh_compiler")
on_gpu = pytest.mark.skipif("cuda" not in os.environ.get("FERRODNN_DEVICE", ""), reason="no GPU was asked for")
aten = torch.ops.aten


@pytest.fixture
def plans(monkeypatch):
    """The kernels of each plan that is built, one on a line."""
    texts, plan = [], _segment.Segment._plan

    def recording(self, *arguments):
        planned = plan(self, *arguments)
        texts.append("\n".join(map(str, planned.native.kernels())))
        return planned

    monkeypatch.setattr(_segment.Segment, "_plan", recording)
    return texts


def compiled(function, freeze=True):
    return torch.compile(function, backend="ferrodnn", options={"freeze": freeze}, fullgraph=True)


def parameter(tensor):
    return nn.Parameter(tensor, requires_grad=False)


def is_all_ours():
    return all(report.flops and not report.left for report in reports())


def packed_int4(columns, k, group):
    codes = torch.randint(16, (columns, k), dtype=torch.int32)
    parameters = torch.randn(k // group, columns, 2) / 128
    return parameter(aten._convert_weight_to_int4pack_for_cpu(codes, 1)), parameter(parameters)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(("columns", "k", "group"), [(128, 256, 32), (112, 128, 64), (16, 128, 128), (64, 512, 256)])
def test_packed_int4_weights(columns, k, group, freeze, plans):
    def linear(x, packed, parameters):
        return aten._weight_int4pack_mm_for_cpu(x, packed, group, parameters).relu()

    weights, ours = packed_int4(columns, k, group), compiled(linear, freeze)
    for rows in (1, 5, 70):
        x = torch.randn(rows, k)
        torch.testing.assert_close(ours(x, *weights), linear(x, *weights))
    assert is_all_ours()
    assert all(("quantized weights" in text) == freeze for text in plans)


@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_int4_weights_as_other_processors_pack_them(capability):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("PyTorch has one packing here")
    test = f"{__file__}::test_packed_int4_weights[112-128-64-True]"
    environment = os.environ | {"ATEN_CPU_CAPABILITY": capability}
    subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=environment, check=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_weights(dtype, plans):
    codes, scales = parameter(torch.randint(-128, 128, (72, 96), dtype=torch.int8)), (torch.rand(72) / 1000).to(dtype)
    ours = compiled(lambda *arguments: aten._weight_int8pack_mm(*arguments))
    for rows in (1, 40):
        x = torch.randn(rows, 96, dtype=dtype)
        torch.testing.assert_close(ours(x, codes, scales), aten._weight_int8pack_mm(x, codes, scales))
    assert is_all_ours()
    assert all("quantized weights" in text for text in plans)


@on_gpu
@pytest.mark.parametrize(("columns", "k", "group", "inner"), [(64, 1024, 32, 8), (24, 256, 128, 4), (8, 64, 64, 2)])
def test_int4_tiles_of_a_gpu(columns, k, group, inner, device, plans):
    def linear(x, packed, parameters):
        return aten._weight_int4pack_mm(x, packed, group, parameters).relu()

    def pack():
        return aten._convert_weight_to_int4pack(torch.randint(256, (columns, k // 2), device=device).byte(), inner)

    parameters = torch.randn(k // group, columns, 2, device=device).bfloat16() / 128
    weights, ours = (parameter(pack()), parameter(parameters)), compiled(linear)
    for rows in (1, 5, 70, 1):
        x = torch.randn(rows, k, device=device).bfloat16()
        torch.testing.assert_close(ours(x, *weights), linear(x, *weights))
        weights[0].data.copy_(pack())
    assert is_all_ours()
    assert "quantized weights" in plans[0]


@on_gpu
def test_int8_weights_on_a_gpu(device, plans):
    codes = torch.randint(-128, 128, (72, 96), dtype=torch.int8, device=device)
    scales, ours = (
        (torch.rand(72, device=device) / 1000).bfloat16(),
        compiled(lambda *it: aten._weight_int8pack_mm(*it)),
    )
    for rows in (1, 40):
        x = torch.randn(rows, 96, device=device).bfloat16()
        torch.testing.assert_close(ours(x, codes, scales), (x.double() @ codes.double().t() * scales).bfloat16())
    assert is_all_ours()
    assert "quantized weights" in plans[0]


@pytest.mark.parametrize("k", [30, 64, 4096])
@pytest.mark.parametrize("extreme", [False, True])
def test_integer_products_are_exact(k, extreme):
    x, w = (torch.randint(-128, 128, (rows, k), dtype=torch.int8) for rows in (19, 40))
    if extreme:
        x, w = (torch.where(it < 100, -128, 127).to(torch.int8) for it in (x, w))
    got = compiled(lambda x, w: torch._int_mm(x, w.t()))(x, parameter(w))
    assert got.dtype == torch.int32
    assert torch.equal(got, x.long() @ w.long().t())
    assert is_all_ours()


@pytest.mark.parametrize("by_row", [False, True])
def test_scaled_float8_products(by_row):
    def linear(x, w, scale_x, scale_w, bias):
        return torch._scaled_mm(x, w.t(), scale_x, scale_w, bias, out_dtype=torch.float32)

    x, w = (torch.randn(rows, 64).to(torch.float8_e4m3fn) for rows in (16, 32))
    scales = (torch.rand(16, 1), torch.rand(1, 32)) if by_row else (torch.rand(()), torch.rand(()))
    bias = torch.randn(32)
    want = x.double() @ w.double().t() * scales[0] * scales[1] + bias
    torch.testing.assert_close(compiled(linear)(x, w, *scales, bias), want.float())
    assert is_all_ours()


def torchao_model(name):
    ao = pytest.importorskip("torchao.quantization")
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

    configs = {
        "int8": ao.Int8WeightOnlyConfig(),
        "int8_groups": ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
        "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
        "int4_zero_points": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
        "int4_packed": PrototypeInt4WeightOnlyConfig(32, set_inductor_config=False),
        "int8_dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
    }
    model = nn.Sequential(nn.Linear(128, 192), nn.ReLU(), nn.Linear(192, 64)).eval().requires_grad_(False)
    ao.quantize_(model, configs[name])
    return model


@pytest.mark.parametrize("name", ["int8", "int8_groups", "int4", "int4_zero_points", "int4_packed"])
def test_torchao_weights_stay_quantized(name, plans):
    model = torchao_model(name)
    ours = compiled(model)
    for rows in (1, 6, 50):
        x = torch.randn(rows, 128)
        torch.testing.assert_close(ours(x), model(x))
    assert is_all_ours()
    assert {text.count("quantized weights") for text in plans} == {2}


def test_a_change_inside_a_quantized_parameter_is_noticed():
    model, x = torchao_model("int4"), torch.randn(2, 128)
    ours = compiled(model)
    ours(x)
    model[0].weight.qdata[5] = 100
    model[2].weight.scale.mul_(2)
    torch.testing.assert_close(ours(x), model(x))
    other = copy.deepcopy(model)
    other[2].weight.qdata.neg_()
    torch.testing.assert_close(compiled(other)(x), other(x))


def test_activations_are_quantized_in_the_kernel_that_makes_them(plans):
    layer = torchao_model("int8_dynamic")[0]
    model, x = nn.Sequential(nn.ReLU(), layer), torch.randn(24, 128)
    torch.testing.assert_close(compiled(model)(x), model(x))
    assert is_all_ours()
    assert len(plans[0].splitlines()) == 2
