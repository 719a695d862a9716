"""hipDNN's graph API for deep-learning primitives, with fusing engines for CPUs and GPUs.

>>> import ferrodnn, numpy
>>> image, filters = numpy.ones((1, 2, 4, 4), "float32"), numpy.ones((1, 2, 3, 3), "float32")
>>> graph = ferrodnn.Graph()
>>> x, w = graph.tensor_like(image), graph.tensor_like(filters)
>>> y = graph.output(graph.pointwise("relu_fwd", graph.pointwise("sub", graph.conv_fprop(x, w, padding=[1, 1]), 10)))
>>> graph.build().execute({x: image, w: filters})[y][0, 0, 1]
array([2., 8., 8., 2.], dtype=float32)
"""

import sys as _sys
from pathlib import Path as _Path

from ._graph import Graph, Node
from ._handle import Handle, Knob, register
from ._native import VERSION as __version__
from ._native import DeviceError, Error, InvalidError, UnsupportedError
from ._plan import Kernel, Outputs, Plan
from ._size import Size
from ._tensor import Tensor

__all__ = [
    "DeviceError",
    "Error",
    "Graph",
    "Handle",
    "InvalidError",
    "Kernel",
    "Knob",
    "Node",
    "Outputs",
    "Plan",
    "Size",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "get_include",
    "get_library",
    "register",
]

# Pickles name these classes, and must not depend on the files that they are in.
Graph.__module__ = Plan.__module__ = __name__


def get_include() -> str:
    """The directory of `hipdnn_backend.h`."""
    return str(_Path(__file__).parent / "include")


def get_library() -> str:
    """The path of `libhipdnn_backend.so`, or of what macOS or Windows calls it."""
    names = {"darwin": "libhipdnn_backend.dylib", "win32": "hipdnn_backend.dll"}
    return str(_Path(__file__).parent / "lib" / names.get(_sys.platform, "libhipdnn_backend.so"))
