"""The graph and its builder."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._drawing import draw
from ._handle import handle_for, listed
from ._operations import Operations, ReductionMode
from ._plan import Plan
from ._size import Size, sizes_in, with_placeholders
from ._tensor import DataTypeLike, Tensor, data_type_name


@dataclass(frozen=True, kw_only=True)
class Node:
    """One operation of a graph."""

    name: str
    operation: str
    inputs: dict[str, Any]
    """The tensor, or the list of tensors, on each input port that is connected."""
    outputs: dict[str, Any]
    attributes: dict[str, Any]


class Graph(Operations):
    """Operations, and the tensors between them. Each operation is a method that returns its virtual outputs.

    Args:
        io_data_type: The type of inputs and outputs that state none. Without it they are float, but a result that
            comes from a double, int64 or int32 tensor is double or int64.
        intermediate_data_type: The type of virtual tensors that state none: float, or double if the io type is.
            Without either type they follow their sources, as outputs do.
        compute_data_type: The least precision of the arithmetic: float, or double if the io type is.
        is_override_shape_enabled: Whether a plan is to accept smaller arrays than the graph's tensors.
    """

    __slots__ = ("__weakref__", "_named_dims", "_native", "_tensors")

    def __init__(
        self,
        io_data_type: DataTypeLike | None = None,
        *,
        intermediate_data_type: DataTypeLike | None = None,
        compute_data_type: DataTypeLike | None = None,
        name: str = "",
        is_override_shape_enabled: bool = False,
    ) -> None:
        wide = "double" if data_type_name(io_data_type) == "double" else "float"
        given = (io_data_type, intermediate_data_type, compute_data_type)
        types = [wide if data_type is None else data_type_name(data_type) for data_type in given]
        self._native = _native.Graph(name, types, is_override_shape_enabled)
        if io_data_type is None:
            self._native.set_widening(outputs=True, intermediates=intermediate_data_type is None)
        self._tensors: dict[int, Tensor] = {}
        self._named_dims: dict[tuple[int, int], str] = {}
        """By tensor and axis, the named size that a dim is."""

    @classmethod
    def _of(cls, native: _native.Graph) -> Graph:
        graph = cls.__new__(cls)
        graph._native, graph._tensors, graph._named_dims = native, {}, {}
        return graph

    def _tensor(self, number: int) -> Tensor:
        """Always the same object, so that looking a tensor up by identity runs no Python."""
        return self._tensors.get(number) or self._tensors.setdefault(number, Tensor(self, number))

    @property
    def name(self) -> str:
        """Any text."""
        return self._native.name()

    @classmethod
    def from_json(cls, text: str | bytes) -> Graph:
        """Reads hipDNN's JSON format."""
        return cls._of(_native.Graph.from_json(text if isinstance(text, str) else text.decode()))

    @classmethod
    def from_binary(cls, data: bytes) -> Graph:
        """Reads hipDNN's FlatBuffers format: a graph, or a container of a graph and a plan."""
        return cls._of(_native.Graph.from_binary(memoryview(data).tobytes()))

    def to_json(self) -> str:
        """Writes hipDNN's JSON format."""
        return self._native.to_json()

    def to_binary(self) -> bytes:
        """Writes hipDNN's FlatBuffers format."""
        return self._native.to_binary()

    def tensor(
        self,
        dims: Sequence[int | Size] = (),
        strides: Sequence[int | Size] = (),
        data_type: DataTypeLike | None = None,
        **properties: Any,
    ) -> Tensor:
        """Adds a tensor, row-major and of the io type unless it says otherwise, with any properties of a `Tensor`."""
        tensor = self._tensor(self._native.new_tensor())
        for name, value in dict(properties, dims=dims, strides=strides, data_type=data_type).items():
            setattr(tensor, name, value)
        return tensor

    def tensor_like(self, array: Any, **properties: Any) -> Tensor:
        """Adds a tensor with the type, dims and strides of any DLPack array, unless the properties say otherwise."""
        data_type, dims, strides = _native.describe(array)
        like: dict[str, Any] = {"dims": dims or [1], "strides": strides or [1], "data_type": data_type}
        return self.tensor(**(like | properties))

    def scalar(self, default: float | None = None, data_type: DataTypeLike = "float", **properties: Any) -> Tensor:
        """Adds a number that is given at each execution."""
        return self.tensor([1], [1], data_type, is_runtime_scalar=True, value=default, **properties)

    def output(self, tensor: Tensor, **properties: Any) -> Tensor:
        """Makes a virtual tensor an output of the graph, and sets any of its properties."""
        self._number_of(tensor)
        for name, value in dict(properties, is_virtual=False).items():
            setattr(tensor, name, value)
        return tensor

    def reduction(
        self,
        mode: ReductionMode,
        x: Tensor | float,
        *,
        y: Tensor | None = None,
        is_deterministic: bool | None = None,
        name: str | None = None,
        compute_data_type: DataTypeLike | None = None,
        axis: Sequence[int] | int | None = None,
    ) -> Tensor:
        """Combines the elements along `axis`, or along each axis on which `y` has size 1. The axes stay, with size 1."""
        if axis is not None and y is not None and self._native.get(self._number_of(y), "dims"):
            raise TypeError("give axis or the dims of y, but not both")
        result = super().reduction(
            mode, x, y=y, is_deterministic=is_deterministic, name=name, compute_data_type=compute_data_type
        )
        if axis is not None:
            self._native.reduce_along(result._number, axis)
        return result

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors that nodes use, in the order of their first use."""
        return [self._tensor(number) for number in self._native.tensors()]

    @property
    def nodes(self) -> list[Node]:
        """The nodes, in the order in which they were added."""

        def connected(ports: dict[str, Any]) -> dict[str, Any]:
            return {port: self._tensors_at(at) for port, at in ports.items() if at not in (None, [])}

        return [
            Node(name=name, operation=operation, inputs=connected(inputs), outputs=connected(outputs), attributes=rest)
            for name, operation, (inputs, outputs, rest) in self._native.nodes()
        ]

    def __getitem__(self, key: int | str) -> Tensor:
        """The tensor with this uid, or the only one with this name."""
        found = self._numbers_with(key)
        if len(found) != 1:
            raise KeyError(f"{len(found)} tensors have {'name' if isinstance(key, str) else 'uid'} {key!r}")
        return self._tensor(found[0])

    def __iter__(self) -> Iterator[Tensor]:
        """Its `tensors`."""
        return iter(self.tensors)

    def __contains__(self, key: Tensor | int | str) -> bool:
        """Whether a node uses this tensor, or one with this uid or name."""
        if isinstance(key, Tensor):
            return key in self.tensors
        return bool(self._numbers_with(key))

    @property
    def sizes(self) -> dict[str, int]:
        """The typical value of each named `Size` in it."""
        return dict(self._native.sizes())

    def with_sizes(self, **sizes: int) -> Graph:
        """The plain graph for these sizes and the typical values of the others. Only such a graph can be saved."""
        return Graph._of(self._native.with_sizes(sizes))

    def validate(self) -> None:
        """Raises `InvalidError` if the graph breaks a rule."""
        self._native.validate()

    def build(
        self,
        device: Any = "cpu",
        *,
        constants: Mapping[Any, Any] | None = None,
        engine: str | None = None,
        deselect: Sequence[str] = (),
        knobs: Mapping[str, float | str] | None = None,
        max_workspace: int | None = None,
        in_place: Mapping[Tensor, Tensor] | None = None,
    ) -> Plan:
        """Plans the graph on the best engine that accepts it.

        Args:
            device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"hip"`, `"hip:N"`, a `torch.device`, or a `Handle`.
            constants: Host arrays for inputs that never change, so that weights are packed once. They are copied.
            engine: The only engine to use.
            deselect: Engines to pass over.
            knobs: Settings of the engine's knobs, which `Handle.knobs` lists.
            max_workspace: The most bytes of workspace.
            in_place: For some inputs, an output of the same layout that is written to the input's array.
        """
        if max_workspace is not None and max_workspace < 0:
            raise _native.InvalidError(f"max_workspace is {max_workspace}, but must not be negative")
        knobs, deselect = dict(knobs or {}), listed(deselect)
        pairs = [(self._number_of(source), self._number_of(result)) for source, result in (in_place or {}).items()]
        choices = {"engine": engine, "deselect": deselect, "knobs": knobs, "max_workspace": max_workspace}
        choices |= {"in_place": pairs, "unchanging": [], "tune_on": None}
        bound = [
            (self._number_of(key if isinstance(key, Tensor) else self[key]), array)
            for key, array in (constants or {}).items()
        ]
        return Plan(handle_for(device)._native.build(self._native, choices, bound), self)

    def autotune(self, device: Any = "cpu", *, progress: Callable[[int, int], object] | None = None) -> Plan:
        """Times the ways to run the graph, stores the fastest for later builds, and returns its plan.

        `progress` is told how many candidates are done, and how many there are.
        """
        return Plan(handle_for(device)._native.autotune(self._native, progress), self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph.from_binary, (self.to_binary(),), self._native.widening()

    def __setstate__(self, widening: tuple[bool, bool]) -> None:
        """The file has the type of every tensor, so this is for the nodes that are added later."""
        self._native.set_widening(*widening)

    def __repr__(self) -> str:
        return f"Graph({', '.join(node.operation for node in self.nodes)})"

    def _repr_svg_(self) -> str:
        try:
            return draw(Graph._of(self._native.resolved()))
        except _native.Error:
            return draw(self)

    def _add(self, function: str, ports: str, outputs: str, arguments: dict[str, Any]) -> Any:
        fields = {name: value for name, value in arguments.items() if value is not None}
        for port in filter(fields.__contains__, ports.split()):
            fields[port] = self._port(port, fields[port], port in outputs.split())
        if "padding" in fields:
            fields = {"pre_padding": fields["padding"], "post_padding": fields["padding"], **fields}
        for name in fields.keys() & {"compute_data_type", "mma_core_mode"}:
            fields[name] = data_type_name(fields[name])
        sizes = [(name, *each) for name, value in fields.items() for each in sizes_in(value)]
        fields |= {name: with_placeholders(fields[name]) for name, *_ in sizes}
        results = self._native.add(function, fields, fields.get("name"), fields.get("compute_data_type"))
        for name, position, size in sizes:
            self._vary(None, name, position, size)
        return [self._tensors_at(results[port]) for port in outputs.split()]

    def _vary(self, tensor: int | None, name: str, position: int, size: Size) -> None:
        known = self.sizes
        for own, typical in size._typical.items():
            if own not in known:
                self._native.name_size(own, typical)
            elif known[own] != typical:
                raise _native.InvalidError(f"two sizes are called {own!r}, of {known[own]} and of {typical}")
        self._native.vary(tensor, name, position, str(size))
        if tensor is not None and name == "dims" and str(size) in size._typical:
            self._named_dims[tensor, position] = str(size)

    def _port(self, port: str, given: Any, is_output: bool) -> Any:
        if isinstance(given, list | tuple) and not hasattr(given, "_fields"):
            return [self._port(port, each, is_output) for each in given]
        if is_output and given is True:
            return -1
        if isinstance(given, numbers.Real | Size) and not is_output:
            data_type = "int64" if isinstance(given, numbers.Integral | Size) else "double"
            given = self.tensor([1], [1], data_type, value=given)
        try:
            return self._number_of(given)
        except TypeError as cause:
            raise TypeError(f"{port}: {cause}") from None

    def _numbers_with(self, key: int | str) -> list[int]:
        source, field = (self._native, "name") if isinstance(key, str) else (self._native.resolved(), "uid")
        return [number for number in source.tensors() if source.get(number, field) == key]

    def _number_of(self, tensor: Tensor) -> int:
        if not isinstance(tensor, Tensor):
            fields = getattr(tensor, "_fields", None)
            advice = f"take one of its fields, such as .{fields[0]}" if fields else "see Graph.tensor_like"
            raise TypeError(f"a {type(tensor).__name__} is no Tensor: {advice}")
        if tensor._graph is not self:
            raise _native.InvalidError(f"{tensor} is from another graph")
        return tensor._number

    def _tensors_at(self, numbers: int | list[int] | None) -> Any:
        if isinstance(numbers, list):
            return [self._tensor(number) for number in numbers]
        return None if numbers is None else self._tensor(numbers)
