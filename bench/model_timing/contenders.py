"""The ways to run a model."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from .cases import Case

Call = Callable[[], Tensor]

RIVALS = ["inductor", "frozen_inductor", "onnxruntime", "openvino"]
"""Those that can be left out. Eager PyTorch cannot, since it defines the result."""


def contenders(case: Case, is_training: bool, device: str, is_narrow: bool) -> dict[str, Callable[[], Call]]:
    """What sets up each contender, eager first. In training, a call is the forward and the backward pass."""
    gpu = device == "cuda"

    def calling(forward: Callable[..., Tensor]) -> Call:
        def call() -> Tensor:
            torch.compiler.cudagraph_mark_step_begin()
            if is_training:
                case.model.zero_grad()
            autocast = torch.autocast(device, torch.bfloat16, enabled=is_training and is_narrow)
            with torch.set_grad_enabled(is_training), autocast:
                output = forward(*case.inputs)
            if is_training:
                output.backward()
            return output.detach()

        return call

    def inductor(freezing: bool) -> Call:
        return calling(torch.compile(case.model, options={"freezing": freezing, "triton.cudagraphs": gpu}))

    makers = {
        "eager": lambda: calling(case.model),
        "ferrodnn": lambda: calling(torch.compile(case.model, backend="ferrodnn", options={"freeze": not is_training})),
        "inductor": lambda: inductor(freezing=not gpu and not is_training),
    }
    if gpu and not is_training:
        # Freezing folds batch norms, but can cost copies or the CUDA graph, so Inductor runs both ways.
        makers["frozen_inductor"] = lambda: inductor(freezing=True)
    return makers | (runtimes(case) if case.is_exportable and not gpu and not is_training else {})


def runtimes(case: Case) -> dict[str, Callable[[], Call]]:
    """The contenders that read the model from an ONNX file."""
    folder, arrays = tempfile.TemporaryDirectory(), [x.contiguous().numpy() for x in case.inputs]

    def exported() -> str:
        path = Path(folder.name, "model.onnx")
        if not path.exists():
            torch.onnx.export(case.model, case.inputs, path, verbose=False)
        return str(path)

    def onnx_runtime() -> Call:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(exported(), options)
        feed = {port.name: array for port, array in zip(session.get_inputs(), arrays)}
        return lambda: torch.from_numpy(session.run(None, feed)[0])

    def open_vino() -> Call:
        sys.modules["openvino_telemetry"] = None  # or it would report its use over the network
        import openvino

        compiled = openvino.Core().compile_model(exported(), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return lambda: torch.from_numpy(compiled(arrays)[0])

    return {"onnxruntime": onnx_runtime, "openvino": open_vino}
