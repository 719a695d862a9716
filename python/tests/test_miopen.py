"""What MIOpenDriver's commands compute, against PyTorch in float64."""

import pytest

from ferrodnn import _native

torch = pytest.importorskip("torch")
files = pytest.importorskip("safetensors.torch")
F = torch.nn.functional

LOGGED = "MIOpen(HIP): Command [LogCmd] ./bin/MIOpenDriver "
IMAGE, SHAPE = "-n 2 -c 4 -H 5 -W 6", (2, 4, 5, 6)


@pytest.fixture
def check(tmp_path):
    """Runs a line on some inputs, and compares each of its outputs."""
    torch.manual_seed(0)

    def check(line, inputs, tolerance=1e-4, **expected):
        given, results = str(tmp_path / "in"), str(tmp_path / "out")
        files.save_file({name: x.detach().contiguous().clone() for name, x in inputs.items()}, given)
        assert _native.command(["ferrodnn", "run", line, "--inputs", given, "--output", results]) == 0
        got = {name: x.double() for name, x in files.load_file(results).items()}
        expected = {name: x.detach().double() for name, x in expected.items()}
        torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)

    return check


def random(*shape):
    return torch.randn(shape).double().requires_grad_()


def backward(y, *inputs):
    dy = torch.randn(y.shape).double()
    return dy, *torch.autograd.grad(y, inputs, dy)


@pytest.mark.parametrize("start", ["conv -k 6", LOGGED + "conv -k 3"])
def test_a_transposed_convolution(check, start):
    line = f"{start} {IMAGE} -y 3 -x 2 -p 1 -q 0 -u 2 -v 3 -l 1 -j 2 -Y 1 -X 2 -m trans -g 2 -I NHWC -M 0"
    x, w, bias = random(*SHAPE), random(4, 3, 3, 2), random(1, 6, 1, 1)
    y = F.conv_transpose2d(x, w, bias.flatten(), (2, 3), (1, 0), (1, 2), 2, (1, 2))
    dy, dx, dw = backward(y, x, w)
    check(f"{line} -F 1 -b 1", {"x": x, "w": w, "bias": bias}, y=y)
    check(f"{line} -F 2", {"dy": dy, "w": w}, dx=dx)
    check(f"{line} -F 4", {"dy": dy, "x": x}, dw=dw)


def test_a_convolution_of_bytes_is_exact(check):
    x, w = torch.randint(120, 128, (1, 512, 4, 4)), torch.randint(120, 128, (2, 512, 3, 3))
    check("convint8 -n 1 -c 512 -H 4 -W 4 -k 2 -F 1", {"x": x, "w": w}, 0, y=F.conv2d(x.double(), w.double()))


ACTIVATIONS = [
    torch.clone,
    torch.sigmoid,
    lambda x: 1.5 * torch.tanh(0.25 * x),
    F.relu,
    F.softplus,
    torch.abs,
    lambda x: F.relu(0.25 + 1.5 * x) ** 2.5,
    lambda x: x.clamp(0, 0.25),
    lambda x: F.leaky_relu(x, 0.25),
    lambda x: F.elu(x, 0.25),
    lambda x: x.clamp(0.25, 1.5),
]


@pytest.mark.parametrize("mode", range(len(ACTIVATIONS)))
def test_an_activation(check, mode):
    line, x = f"activ {IMAGE} -m {mode} -A 0.25 -B 1.5 -G 2.5", random(*SHAPE)
    y = ACTIVATIONS[mode](x)
    dy, dx = backward(y, x)
    check(f"{line} -F 1", {"x": x}, y=y)
    check(f"{line} -F 2", {"x": x, "dy": dy}, dx=dx)


def test_a_batch_norm_with_an_activation(check):
    line = f"bnorm {IMAGE} -f 10 -x 0.25 -y 1.5 -z 1 -m 1 -I 0 --layout NHWC"
    inputs = {"x": random(*SHAPE), "scale": random(1, 4, 1, 1), "bias": random(1, 4, 1, 1)}
    x, scale, bias = inputs.values()
    y = F.batch_norm(x, None, None, scale.flatten(), bias.flatten(), training=True, eps=1e-3).clamp(0.25, 1.5)
    dy, dx, dscale, dbias = backward(y, x, scale, bias)
    check(f"{line} --forw 1 -b 0", inputs, y=y)
    check(f"{line} --forw 0 -b 1", inputs | {"dy": dy}, dx=dx, dscale=dscale, dbias=dbias)


@pytest.mark.parametrize("mode", ["max", "avg", "avg_in"])
def test_pooling(check, mode):
    line = f"{LOGGED}pool -M 0 --input 2x4x5x6,120x1x24x4 -y 3 -x 2 -p 1 -q 0 -v 2 -u 1 -m {mode}"
    x, windows = random(*SHAPE), ((3, 2), (2, 1), (1, 0))
    y, index = F.max_pool2d(x, *windows, return_indices=True)
    y = y if mode == "max" else F.avg_pool2d(x, *windows, count_include_pad=mode == "avg_in")
    dy, dx = backward(y, x)
    check(f"{line} -F 1 -t 1", {"x": x}, y=y)
    check(f"{line} -F 0 -t 1", {"dy": dy, "index": index}, dx=dx)


def test_pooling_in_three_dimensions(check):
    x = random(1, 2, 7, 5, 6)
    y = F.max_pool3d(x, (4, 3, 2), (3, 2, 1), (2, 1, 0))
    check("pool -W 1x2x7x5x6,NDHWC -Z 4 -y 3 -x 2 -o 2 -p 1 -s 3 -v 2 -F 1", {"x": x}, y=y)


@pytest.mark.parametrize("algorithm", [1, 2])
@pytest.mark.parametrize("mode", [0, 1])
def test_softmax(check, algorithm, mode):
    line, x, old = f"softmax {IMAGE} -a {algorithm} -m {mode}", random(*SHAPE), random(*SHAPE)
    y = (F.log_softmax if algorithm == 2 else F.softmax)(x if mode else x.flatten(1), 1).view(SHAPE)
    dy, dx = backward(y, x)
    check(f"{line} -F 1 -A 2 -B 0.5 -L NHWC", {"x": x + 100, "y_old": old}, y=2 * y + 0.5 * old)
    check(f"{line} -F 2 -A 1 -B 0", {"y": y, "dy": dy}, dx=dx)


@pytest.mark.parametrize(
    ("flags", "shape", "first"),
    [
        ("-n 3 -c 8", (3, 8), 1),
        ("-n 2 -c 3 -W 8", (2, 3, 8), 2),
        (IMAGE, SHAPE, 3),
        ("-n 2 -c 3 -D 2 -H 3 -W 4", (2, 3, 2, 3, 4), 3),
        ("-N 2 -C 4 -H 5 -W 6 -o 1 -L NHWC", SHAPE, 1),
    ],
)
def test_layer_norm(check, flags, shape, first):
    x, scale, bias = random(*shape), random(*shape[first:]), random(*shape[first:])
    for mode, parameters in enumerate([{}, {"scale": scale, "bias": bias}]):
        y, mean, inverse = torch.native_layer_norm(x, shape[first:], *(parameters.values() or [None] * 2), 1e-5)
        saved = {"mean": mean.view(shape[:first]), "inv_variance": inverse.view(shape[:first])}
        dy, *gradients = backward(y, x, *parameters.values())
        line, inputs = f"layernormfp32 {flags} -m {mode}", {"x": x} | parameters
        check(f"{line} -F 1", inputs, y=y, **saved)
        check(f"{line} -F 2", inputs | saved | {"dy": dy}, **dict(zip(["dx", "dscale", "dbias"], gradients)))


def test_gemm(check):
    a, b, old = random(2, 3, 5), random(2, 5, 4), random(2, 3, 4)
    check("gemm -b 2 -m 3 -n 4 -k 5 -u 1 -C 1 -A 2 -B -1", {"a": a, "b": b, "c_old": old}, c=2 * a @ b - old)


@pytest.mark.parametrize(("mode", "steps"), list(enumerate(["cbna", "cna", "na", "cn", "cba", "ca", "cb"])))
@pytest.mark.parametrize("per_channel", [0, 1])
def test_a_fusion(check, mode, steps, per_channel):
    inputs = {"x": random(*SHAPE), "w": random(6, 2, 3, 2), "bias": random(1, 6, 1, 1)}
    y = F.conv2d(inputs["x"], inputs["w"], padding=(1, 0), groups=2) if "c" in steps else inputs["x"]
    y = y + inputs["bias"] if "b" in steps else y
    if "n" in steps:
        rows = y if per_channel else y.flatten(1)
        statistics = {name: torch.rand(rows.shape[1]).double() + 0.5 for name in ["mean", "variance", "scale", "shift"]}
        inputs |= {name: x.view(1, -1, *[1] * (rows.dim() - 2)) for name, x in statistics.items()}
        y = F.batch_norm(rows, *statistics.values(), eps=1e-6).view(y.shape)
    line = f"CBAInfer -J {mode} {IMAGE} -k 6 -y 3 -x 2 -p 1 -g 2 -M {per_channel} -m 8 -A 0.25 -O NHWC"
    check(line, inputs, y=F.leaky_relu(y, 0.25) if "a" in steps else y)
