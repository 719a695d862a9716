"""Runs ONNX models. Only NumPy is needed, and `ml_dtypes` for the types that NumPy lacks.

    model = ferrodnn.onnx.load("resnet50.onnx")
    logits = model.run({"pixel_values": pixels})["logits"]

The module is also a backend in the sense of `onnx.backend`, for which the `onnx` package must be installed.
"""

from ._backend import Prepared, is_compatible, prepare, run_model, run_node, supports_device
from ._model import Model, Port, load

__all__ = ["Model", "Port", "Prepared", "is_compatible", "load", "prepare", "run_model", "run_node", "supports_device"]
