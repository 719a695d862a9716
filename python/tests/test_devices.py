"""The names of devices, and the compilers that pip installs."""

import os
import sys
from types import SimpleNamespace

import pytest

import ferrodnn
from ferrodnn import _devices


@pytest.mark.parametrize(("hip", "name"), [(None, "cuda:1"), ("6.4.0", "hip:1")])
def test_under_rocms_pytorch_cuda_means_an_amd_gpu(monkeypatch, hip, name):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(version=SimpleNamespace(hip=hip)))
    assert [_devices.device_name(it) for it in ("cuda:1", "cpu")] == [name, "cpu"]
    assert _devices.torch_name(name) == "cuda:1"


def test_a_device_that_does_not_exist_is_refused_with_those_that_do():
    for name in ("hip:", "hip:x", "cpu:0", "rocm"):
        with pytest.raises(ferrodnn.InvalidError, match="cpu, cuda, cuda:N, hip and hip:N"):
            ferrodnn.Handle(name)


def test_every_nvrtc_of_pip_is_offered_with_the_newest_first(monkeypatch, tmp_path):
    paths = [tmp_path / "nvidia" / it for it in ("cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12")]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(os, "environ", {})
    _devices.find_nvrtc()
    assert os.environ["FERRODNN_NVRTC"].split(os.pathsep) == list(map(str, paths))
