"""maturin's build backend, with the C library and its headers put into the package first."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_editable, get_requires_for_build_wheel

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_wheel",
]

PROFILE = os.environ.get("FERRODNN_CARGO_PROFILE", "release")
# On Linux, on macOS, and on Windows with the library that programs link to.
LIBRARY_FILES = {"libhipdnn_backend.so", "libhipdnn_backend.dylib", "hipdnn_backend.dll", "hipdnn_backend.dll.lib"}

os.environ.setdefault("MATURIN_PEP517_ARGS", f"--profile={PROFILE}")
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def add_c_library() -> None:
    # In the whole workspace, dependencies have the features that the extension needs, so they are built only once.
    command = [
        "cargo",
        "build",
        "--workspace",
        "--lib",
        f"--profile={PROFILE}",
        "--message-format=json-render-diagnostics",
    ]
    messages = map(json.loads, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines())
    built = (Path(name) for message in messages for name in message.get("filenames", ()))
    package = Path("python/ferrodnn")
    (package / "lib").mkdir(exist_ok=True)
    for file in built:
        if file.name in LIBRARY_FILES:
            shutil.copy(file, package / "lib")
    shutil.copytree("include", package / "include", dirs_exist_ok=True)


def build_wheel(*arguments: Any, **options: Any) -> str:
    add_c_library()
    return str(maturin.build_wheel(*arguments, **options))


def build_editable(*arguments: Any, **options: Any) -> str:
    add_c_library()
    return str(maturin.build_editable(*arguments, **options))
