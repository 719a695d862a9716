"""What a graph says about a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast

from ._size import sizes_in, with_placeholders

if TYPE_CHECKING:
    from ._graph import Graph

T = TypeVar("T")

DataTypeLike: TypeAlias = Any
"""hipDNN's name for a type, such as `"float"` or `"bfloat16"`, or a NumPy or PyTorch dtype."""

DTYPE_NAMES = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "boolean": "bool",
    "fp8_e4m3": "float8_e4m3fn",
    "fp8_e5m2": "float8_e5m2",
    "fp8_e8m0": "float8_e8m0fnu",
    "fp8_e4m3_fnuz": "float8_e4m3fnuz",
    "fp8_e5m2_fnuz": "float8_e5m2fnuz",
}
"""What array libraries call the types that hipDNN has another name for."""

_HIPDNN_NAMES = {theirs: ours for ours, theirs in DTYPE_NAMES.items()}


def data_type_name(data_type: DataTypeLike) -> str:
    if data_type is float:
        raise TypeError('Python\'s float has 64 bits and hipDNN\'s has 32: write "float32" or "float64"')
    name = getattr(data_type, "__name__", None) or str(data_type).removeprefix("torch.")
    return _HIPDNN_NAMES.get(name, name)


class _Property(Generic[T]):
    """A field of the tensor in its graph. One that `is_inferred` is worked out when it is read before it is set."""

    def __init__(self, doc: str, is_inferred: bool = False) -> None:
        self.__doc__, self._is_inferred = doc, is_inferred

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tensor: Tensor, owner: type | None = None) -> T:
        if tensor is None:
            return self
        value: Any = tensor._graph._native.get(tensor._number, self._name)
        if self._is_inferred and value in (None, []):
            value = tensor._graph._native.resolved().get(tensor._number, self._name)
        if self._name == "ragged_offset" and value is not None:
            value = tensor._graph._tensor(value)
        return cast(T, tuple(value) if isinstance(value, list) else value)

    def __set__(self, tensor: Tensor, value: Any) -> None:
        if value is not None and self._name == "data_type":
            value = data_type_name(value)
        if isinstance(value, Tensor):
            value = tensor._graph._number_of(value)
        sizes = list(sizes_in(value))
        tensor._graph._native.set(tensor._number, self._name, with_placeholders(value) if sizes else value)
        for position, size in sizes:
            tensor._graph._vary(tensor._number, self._name, position, size)


class Tensor:
    """The description of a tensor, from `Graph.tensor` or an operation. Every property can be set.

    `+`, `-`, `*`, `/` and `@` add a node to its graph.
    """

    __slots__ = ("_graph", "_number")
    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operator to us

    uid = _Property[int]("Its number in files and in the C API: the smallest that is unused, unless it is set.", True)
    name = _Property[str]("Any text; it need not be unique.")
    data_type = _Property[str]("hipDNN's name for its type.", True)
    dims = _Property[tuple[int, ...]]("The sizes in logical order, such as N, C, H, W, whatever the layout.", True)
    strides = _Property[tuple[int, ...]]("The layout, in elements.", True)
    is_virtual = _Property[bool]("Whether it is an intermediate, for which there is no array.")
    value = _Property[float | None]("The value of a constant, or the default of a run-time scalar.")
    is_runtime_scalar = _Property[bool]("Whether it is a number that is given at each execution.")
    ragged_offset = _Property["Tensor | None"]("For a ragged batch, the tensor of each entry's offset.")
    ragged_offset_multiplier = _Property[int]("The elements in one unit of those offsets: 1 unless it is set.")
    alignment = _Property[int]("What its address is a multiple of, in bytes. A CPU input may state as little as 1.")

    def __init__(self, graph: Graph, number: int) -> None:
        self._graph, self._number = graph, number

    def __add__(self, other: Tensor | float) -> Tensor:
        return self._graph.pointwise("add", self, other)

    def __radd__(self, other: float) -> Tensor:
        return self._graph.pointwise("add", other, self)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self._graph.pointwise("sub", self, other)

    def __rsub__(self, other: float) -> Tensor:
        return self._graph.pointwise("sub", other, self)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self._graph.pointwise("mul", self, other)

    def __rmul__(self, other: float) -> Tensor:
        return self._graph.pointwise("mul", other, self)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return self._graph.pointwise("div", self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self._graph.pointwise("div", other, self)

    def __neg__(self) -> Tensor:
        return self._graph.pointwise("neg", self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self._graph.matmul(self, other)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._graph.__getitem__, (self.uid,)

    def __repr__(self) -> str:
        known = {name: self._graph._native.get(self._number, name) for name in ("name", "uid", "data_type", "dims")}
        return f"Tensor({', '.join(f'{name}={value!r}' for name, value in known.items() if value or value == 0)})"
