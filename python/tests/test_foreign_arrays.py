"""GPU arrays of a library like JAX, which offers only DLPack and the array API, and NumPy's views of managed memory.

The GPU is the emulator, whose memory is the host's. A process loads one driver, so this file runs itself as another.
"""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest

import ferrodnn

EMULATE = Path(__file__).parents[2] / "scripts/emulate"
CUDA, CUDA_MANAGED = 2, 13


class Foreign:
    """A NumPy array that DLPack shows on another kind of device."""

    device = "gpu"

    def __init__(self, array, device_type=CUDA):
        self.array, self.device_type = array, device_type

    def __dlpack__(self, *, stream=None):
        capsule, pointer = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        # In a `DLTensor`, the device's type follows the address.
        ctypes.c_int32.from_address(pointer(capsule, b"dltensor") + 8).value = self.device_type
        return capsule

    def __array_namespace__(self):
        return SimpleNamespace(float32="float32", empty=lambda shape, dtype, device: Foreign(numpy.empty(shape, dtype)))


def check():
    graph, values = ferrodnn.Graph(), numpy.arange(32, dtype="float32").reshape(4, 8)
    x = graph.tensor_like(values)
    y = graph.output(graph.reduction("add", x, axis=0) * graph.reduction("max", x, axis=1))
    plan, expected = graph.build("cuda"), (values.sum(0) * values.max(1, keepdims=True)).tolist()
    assert plan.workspace_size

    for device_type in (CUDA, CUDA_MANAGED):
        assert plan.execute({x: Foreign(values, device_type)})[y].array.tolist() == expected
    result = numpy.zeros_like(values)
    managed = {x: numpy.from_dlpack(Foreign(values, CUDA_MANAGED)), y: Foreign(result, CUDA_MANAGED)}
    plan.execute(managed)
    assert result.tolist() == expected

    with pytest.raises(ferrodnn.InvalidError, match="numpy cannot make an array of float on cuda:0"):
        plan.execute({x: managed[x]})
    with pytest.raises(ferrodnn.InvalidError, match="must be on cuda:0, but the array is on cpu"):
        plan.execute(managed | {x: values})
    with pytest.raises(ferrodnn.InvalidError, match="must be on cpu, but the array is on cuda:0"):
        graph.build().execute({x: managed[x]})


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulator needs g++")
def test_they_run_with_a_workspace_of_ours():
    subprocess.run([EMULATE, "90", sys.executable, __file__], check=True)


if __name__ == "__main__":
    check()
