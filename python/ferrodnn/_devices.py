"""The names of devices, and the libraries that pip installs for them."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path


def device_name(device: object) -> str:
    """Our name for a device. ROCm's PyTorch calls AMD's GPUs `cuda`, and so do its users."""
    torch = sys.modules.get("torch")
    return str(device).replace("cuda", "hip") if torch and torch.version.hip else str(device)


def torch_name(device: str) -> str:
    return device.replace("hip", "cuda")


def find_nvrtc() -> None:
    """Lists the NVRTCs that pip has installed for the GPU engine, the newest first, unless the user has named one."""
    nvidia = importlib.util.find_spec("nvidia")
    directories = (nvidia and nvidia.submodule_search_locations) or ()
    found = [library for it in directories for library in Path(it).glob("*/lib/libnvrtc.so.1[23]")]
    if found:
        newest_first = sorted(found, key=lambda library: library.name, reverse=True)
        os.environ.setdefault("FERRODNN_NVRTC", os.pathsep.join(map(str, newest_first)))
