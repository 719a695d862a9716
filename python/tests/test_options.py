"""The modes and options of `torch.compile`, and PyTorch's flags."""

import importlib

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from test_torch import compiled

pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_a_mode_tunes_if_its_name_says_so(mode, device, monkeypatch, tmp_path):
    monkeypatch.setenv("FERRODNN_CACHE_DIR", str(tmp_path))
    x = torch.randn(8, 8, device=device)
    torch.testing.assert_close(compiled(lambda x: x @ x, mode=mode)(x), x @ x)
    assert any(tmp_path.glob("tuning/*")) == ("autotune" in mode)


def test_a_knob_is_an_option(device):
    x = torch.randn(8, device=device)
    torch.testing.assert_close(compiled(lambda x: x.exp() + 1, options={"ferrodnn.fusion": False})(x), x.exp() + 1)
    with pytest.raises(Exception, match=r"ferrodnn\.fusion"):
        compiled(lambda x: x + 2, options={"ferrodnn.fusion": 7})(x)


@pytest.mark.parametrize("choice", [{"mode": "fast"}, {"options": {"fast": True}}])
def test_an_unknown_name_is_answered_with_the_known_ones(choice):
    with pytest.raises(Exception, match=r"no \w+ 'fast'; it has .*(max-autotune|ferrodnn\.winograd)"):
        compiled(lambda x: x + 1, **choice)(torch.ones(1))


def test_each_tf32_flag_is_followed_on_a_gpu_alone(device, request):
    def allow(for_products=False, for_convolutions=False):
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = for_products, for_convolutions

    request.addfinalizer(allow)
    # TF32 rounds this to 1.
    x, w = torch.full([8, 64, 16, 16], 1 + 2**-13, device=device), torch.eye(64, device=device)
    filters = F.pad(w[..., None, None], (1, 1, 1, 1))
    ours = compiled(lambda x: (x.view(-1, 64) @ w, F.conv2d(x, filters, padding=1)))
    for allowed in [(False, True), (False, False), (True, False), (True, True)]:
        allow(*allowed)
        assert [bool(y.mean() < 1 + 2**-14) for y in ours(x)] == [it and x.is_cuda for it in allowed]


@pytest.mark.parametrize("version", ["1.13.1", "2.9.0+cpu", "2.10.0"])
def test_an_older_pytorch_is_refused_by_its_version(version, monkeypatch):
    from ferrodnn.torch import _requirement

    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.11.0a0+git1234567"))
    importlib.reload(_requirement)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    with pytest.raises(ImportError, match=f"needs PyTorch 2.11 or later, but this is {version[:4]}"):
        importlib.reload(_requirement)
