"""A graph made ready to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _native
from ._arrays import Layout, allocator, library_of
from ._cache import Recent
from ._handle import handle_for
from ._streams import queue
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._graph import Graph

MOST_SIZES = 64


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One step of a plan."""

    kind: str
    method: str
    nodes: list[str]
    """The names of the nodes that it does some or all of the work of."""
    reads: list[str]
    writes: list[str]
    """The tensors that it writes to memory."""
    flops: float


class Outputs(dict[int, Any]):
    """The array of each output by its uid. A `Tensor` or a unique name finds it too."""

    __slots__ = ("_plan",)
    _plan: Plan

    def __getitem__(self, key: Tensor | int | str) -> Any:
        return super().__getitem__(self._plan._uids[self._plan._slots[key]])

    def __contains__(self, key: object) -> bool:
        return self._plan._slots.get(key) in self._plan._output_slots

    def get(self, key: Tensor | int | str, default: Any = None, /) -> Any:
        """The array, or `default` if there is no such output."""
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Plan:
    """A graph compiled by one engine, from `Graph.build`. Threads may share it. Printing it shows its kernels."""

    def __init__(self, native: _native.Plan, graph: Graph | None = None) -> None:
        from ._graph import Graph  # not at the top, since a graph also gives plans

        self._native, resolved = native, Graph._of(native.graph())
        self._device, self._workspace_size = native.device(), native.workspace_size()
        ports = native.ports()
        numbers, self._roles = [number for number, _ in ports], [role for _, role in ports]
        # A graph and the tensors that it hands out form a cycle, in which a forgotten size would outlive its plan.
        self._resolved = [Tensor(resolved, number) for number in numbers]
        self._output_slots = [slot for slot, role in enumerate(self._roles) if role == "output"]
        self._array_slots = [slot for slot, tensor in enumerate(self._resolved) if not tensor.is_runtime_scalar]
        self._uids = [tensor.uid for tensor in self._resolved]
        self._allocators: dict[tuple[type, int], Callable[[], Any]] = {}
        graph = graph or resolved
        self._heirs = [(numbers.index(source), numbers.index(result)) for source, result in native.heirs()]
        self._named_dims = [
            (numbers.index(at), axis, name) for (at, axis), name in graph._named_dims.items() if at in numbers
        ]
        self._sizes, self._by_sizes = graph.sizes, Recent[Plan](MOST_SIZES)
        self.__setstate__((graph, {uid: graph._tensor(number) for uid, number in zip(self._uids, numbers)}))

    def __setstate__(self, state: tuple[Graph, dict[int, Tensor]]) -> None:
        """Takes the caller's graph, and its tensors by uid, which serve as keys."""
        self._graph, self._tensors = state[0], [state[1][uid] for uid in self._uids]
        slots: dict[Any, int] = {}
        for slot, (tensor, known) in enumerate(zip(self._tensors, self._resolved)):
            # A name that several tensors have finds none of them.
            slots |= {tensor: slot, known.uid: slot, known.name: -1 if known.name in slots else slot}
        self._slots = {key: slot for key, slot in slots.items() if slot >= 0 and self._roles[slot] != "constant"}

    @property
    def graph(self) -> Graph:
        """The graph that it was built from."""
        return self._graph

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that it reads, constants aside."""
        return [tensor for tensor, role in zip(self._tensors, self._roles) if role == "input"]

    @property
    def outputs(self) -> list[Tensor]:
        """The tensors that it writes."""
        return [self._tensors[slot] for slot in self._output_slots]

    @property
    def engine(self) -> str:
        """The name of the engine that built it."""
        return self._native.engine()

    @property
    def workspace_size(self) -> int:
        """The bytes of scratch memory that an execution uses."""
        return self._workspace_size

    @property
    def kernels(self) -> list[Kernel]:
        """What it runs, in order."""
        return [
            Kernel(kind=kind, method=method, nodes=nodes, reads=reads, writes=writes, flops=flops)
            for kind, method, (nodes, reads, writes), flops in self._native.kernels()
        ]

    def resized(self, **sizes: int) -> Plan:
        """The plan for other values of the graph's named sizes, with the same constants. The last 64 are kept."""

        def make() -> Plan:
            plan = Plan(self._native.resized(wanted), self._graph)
            plan._sizes = wanted
            return plan

        wanted = self._sizes | sizes
        return self if wanted == self._sizes else self._by_sizes.get(tuple(wanted.items()), make)

    def execute(self, arrays: Mapping[Any, Any], *, stream: int | None = None) -> Outputs:
        """Runs the plan, and returns every output. On a GPU it only queues the work, for arrays of PyTorch or CuPy.

        Args:
            arrays: A DLPack array for each input, and a number for each run-time scalar, by `Tensor`, uid or unique
                name. Nothing is copied. Outputs that are not given are allocated, by the library of the first array.
                An array tells each named size that is one of its dims.
            stream: The CUDA stream, as an integer, if not the current one of the arrays' library. The work starts after
                what that one holds so far, and the arrays may be dropped at once.
        """
        values: list[Any] = [None] * len(self._uids)
        try:
            for key, array in arrays.items():
                slot = self._slots[key]
                if values[slot] is not None:
                    raise _native.InvalidError(f"{self._tensors[slot]} is given twice")
                values[slot] = array
        except KeyError:
            note = ", and constants take no array" if "constant" in self._roles else ""
            raise _native.InvalidError(f"{key!r} is not exactly one of the plan's inputs and outputs{note}") from None
        if self._named_dims:
            return self.resized(**self._sizes_of(values))._execute(values, stream)
        return self._execute(values, stream)

    def _sizes_of(self, values: list[Any]) -> dict[str, int]:
        """Arrays that disagree are refused later, for their dims."""
        shapes = ((getattr(values[slot], "shape", ()), axis, name) for slot, axis, name in reversed(self._named_dims))
        return {name: shape[axis] for shape, axis, name in shapes if axis < len(shape)}

    def _execute(self, values: list[Any], stream: int | None) -> Outputs:
        for source, result in self._heirs:
            values[result] = values[source] if values[result] is None else values[result]
        outputs = Outputs()
        outputs._plan = self
        for slot in self._output_slots:
            if values[slot] is None:
                values[slot] = self._allocate(values, slot)
            outputs[self._uids[slot]] = values[slot]
        if self._device == "cpu":
            self._native.execute(values, None, None)
            return outputs
        arrays = [array for slot in self._array_slots if (array := values[slot]) is not None]
        if all(map(library_of, map(type, arrays))):
            workspace = self._allocate(values, -1) if self._workspace_size else None
            queue(partial(self._native.execute, values, workspace), [*arrays, workspace], self._device, stream)
        else:
            # DLPack cannot make another library wait for our work before it reads or reuses the memory.
            queue(partial(self._native.execute_and_wait, values), arrays, self._device, stream)
        return outputs

    def _allocate(self, values: list[Any], slot: int) -> Any:
        """An output, or for slot -1 the workspace."""
        example = None
        for at in self._array_slots:
            if (example := values[at]) is not None:
                break
        key = (type(example), slot)
        if key not in self._allocators:
            tensor = self._resolved[slot]
            layout, label = Layout(tensor.data_type, tensor.dims, tensor.strides), repr(tensor)
            if slot == -1:
                layout, label = Layout("uint8", [self._workspace_size], [1]), "the workspace"
            self._allocators[key] = allocator(example, self._device, layout, label)
        return self._allocators[key]()

    def to_bytes(self) -> bytes:
        """hipDNN's container of the graph and the plan. Constants are not saved: they become inputs again."""
        return self._native.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes, device: Any = "cpu") -> Plan:
        """Restores a saved plan. It may hold machine code, so it deserves the trust of a program."""
        return cls(handle_for(device)._native.restore(memoryview(data).tobytes()))

    def __reduce__(self) -> tuple[Any, ...]:
        if "constant" in self._roles:
            raise TypeError("a plan with constants cannot be pickled: pickle its graph and the arrays, and build again")
        return Plan.from_bytes, (self.to_bytes(), self._device), (self._graph, dict(zip(self._uids, self._tensors)))

    def __str__(self) -> str:
        return str(self._native)

    def __repr__(self) -> str:
        return f"<Plan: {str(self).splitlines()[0]}>"
