"""The interface of `onnx.backend.base.Backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .._handle import handle_for
from .._native import Error, InvalidError, UnsupportedError
from ._model import Model, load

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto


class Prepared:
    """A model that is ready to run, like `onnx.backend.base.BackendRep`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name, in order, or alone. The outputs can be indexed by position or by name."""
        from onnx.backend.base import namedtupledict

        if not isinstance(inputs, Mapping):
            arrays, names = inputs if isinstance(inputs, Sequence) else [inputs], [it.name for it in self._model.inputs]
            if len(arrays) != len(names):
                raise InvalidError(f"the model takes {len(names)} inputs, {names}, but is given {len(arrays)}")
            inputs = dict(zip(names, arrays))
        outputs, names = self._model.run(inputs), [port.name for port in self._model.outputs]
        return namedtupledict("Outputs", names)(*(outputs[name] for name in names))


def prepare(model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
    """Loads a model on `"CPU"`, `"CUDA"` or `"CUDA:N"`. Of other arguments it uses `engine` and `knobs`, as `load` does."""
    return Prepared(
        load(model.SerializeToString(), device.lower(), engine=kwargs.get("engine"), knobs=kwargs.get("knobs"))
    )


def run_model(model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Prepares a model, and runs it once."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[tuple[numpy.dtype[Any], tuple[int, ...]]] | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node, of the newest opset or of `opset_version`. The types of its outputs are inferred, unless given."""
    from onnx import defs, helper, shape_inference

    def declared(name: str, dtype: Any, shape: Sequence[int]) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(numpy.dtype(dtype)), shape)

    given = inputs.items() if isinstance(inputs, Mapping) else zip(filter(None, node.input), inputs)
    arrays, names = {name: numpy.asarray(array) for name, array in given}, list(filter(None, node.output))
    outputs = [declared(name, *info) for name, info in zip(names, outputs_info or ())]
    graph = helper.make_graph(
        [node],
        node.op_type,
        [declared(name, array.dtype, array.shape) for name, array in arrays.items()],
        outputs or [helper.make_empty_tensor_value_info(name) for name in names],
    )
    opsets = {node.domain: 1} | {"": kwargs.get("opset_version", defs.onnx_opset_version())}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
    return run_model(model if outputs else shape_inference.infer_shapes(model), arrays, device, **kwargs)


def is_compatible(model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether its operators, attributes and types are supported."""
    try:
        prepare(model, device, **kwargs)
    except UnsupportedError:
        return False
    return True


def supports_device(device: str) -> bool:
    """Whether this machine has the device."""
    try:
        handle_for(device.lower())
    except Error:
        return False
    return True
