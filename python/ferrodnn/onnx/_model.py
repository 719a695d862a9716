"""A model on a device."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._handle import handle_for


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input or an output, as the file declares it."""

    name: str
    dtype: str
    """What NumPy or `ml_dtypes` calls its type."""
    shape: tuple[int | str | None, ...] | None
    """A size that may be anything has a name, or is `None`. So is a shape whose rank is left open."""


class Model:
    """What `load` gives. Any number of threads may run it at once, on inputs of any sizes that it allows."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self._inputs, self._outputs = (
            [
                Port(name=name, dtype=dtype, shape=None if shape is None else tuple(shape))
                for name, dtype, shape in ports
            ]
            for ports in native.ports()
        )
        self._dtypes = {port.name: port.dtype for port in self._inputs}

    @property
    def inputs(self) -> list[Port]:
        """What `run` takes. An input that has an initializer is a weight, and is not among them."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[Port]:
        """What `run` gives."""
        return list(self._outputs)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Runs the model, without the GIL, and gives every output by its name.

        An array must have its input's type. Lists and numbers are converted to that.
        """
        arrays = self._arrays(inputs)
        outputs = self._native.run(_described(arrays))
        return {port.name: _array_of(outputs[port.name]) for port in self._outputs}

    def explain(self, inputs: Mapping[str, ArrayLike]) -> str:
        """The kernels that these inputs would run, and what each has fused, for people to read."""
        arrays = self._arrays(inputs)
        return self._native.explain(_described(arrays))

    def __repr__(self) -> str:
        return f"Model(inputs={list(self._dtypes)}, outputs={[port.name for port in self._outputs]})"

    def _arrays(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        def array(name: str, given: ArrayLike) -> NDArray[Any]:
            converted = numpy.asarray(given, order="C")
            if name in self._dtypes and not hasattr(given, "dtype"):
                # A fraction for an integer input is a mistake, and is not dropped.
                is_lossless = numpy.array_equal(converted, typed := numpy.asarray(given, _dtype(self._dtypes[name])))
                return typed if is_lossless or "float" in self._dtypes[name] else converted
            return converted if converted.dtype.isnative else converted.astype(converted.dtype.newbyteorder("="))

        return {name: array(name, given) for name, given in inputs.items()}


def load(
    source: str | os.PathLike[str] | bytes,
    device: Any = "cpu",
    *,
    engine: str | None = None,
    knobs: Mapping[str, float | str] | None = None,
) -> Model:
    """Reads a model. `UnsupportedError` lists every operator, attribute and type in it that is not supported.

    Args:
        source: The path of a `.onnx` file, with any external data in its folder, or the bytes of one without.
            Files are mapped into memory, so replace them by renaming, and do not write to them while the model lives.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"hip"`, `"hip:N"` or a `Handle`. Inputs and outputs are in host memory on any.
        engine: The only engine to use.
        knobs: Settings of the engine's knobs.
    """
    given = source if isinstance(source, bytes) else os.fspath(source)
    return Model(_native.Model(handle_for(device)._native, given, engine, dict(knobs or {})))


@cache
def _dtype(name: str) -> numpy.dtype[Any]:
    return numpy.dtype(name if name in numpy.sctypeDict else getattr(importlib.import_module("ml_dtypes"), name))


@cache
def _name(dtype: numpy.dtype[Any]) -> str:
    """NumPy takes microseconds to work it out."""
    return dtype.name


def _described(arrays: Mapping[str, NDArray[Any]]) -> list[tuple[str, str, tuple[int, ...], int, int]]:
    """The caller must hold the arrays while it uses their addresses."""
    return [(name, _name(array.dtype), array.shape, array.ctypes.data, array.nbytes) for name, array in arrays.items()]


def _array_of(output: _native.Output) -> NDArray[Any]:
    dtype, shape = output.describe()
    return numpy.asarray(output).view(_dtype(dtype)).reshape(shape)
