"""Every operation's random samples, on each engine, against the PyTorch oracle."""

import math
import typing

import numpy
import pytest

import ferrodnn
from ferrodnn import _native, _operations
from ferrodnn._arrays import SUB_BYTE_BITS

torch = pytest.importorskip("torch")
pytest.importorskip("ml_dtypes")

import oracle

OPERATIONS = [name for name in vars(_operations.Operations) if not name.startswith("_") and name != "custom_op"]
TOLERANCES = {"double": 1e-12, "float": 5e-5, "half": 3e-3}


def positions(tensor, values):
    """Where each element is. A ragged batch starts each entry at its offset, and has only some of its rows."""
    grid = numpy.indices(tensor.dims)
    steps = [index * stride for index, stride in zip(grid, tensor.strides)]
    if tensor.ragged_offset is not None:
        steps[0] = values[tensor.ragged_offset].flatten().long().numpy()[grid[0]] * tensor.ragged_offset_multiplier
    return sum(steps)


class Memory:
    """A tensor's bytes, which it can read and write whatever the type."""

    def __init__(self, tensor, elements=None):
        self.tensor, self.dtype = tensor, oracle.numpy_type(tensor.data_type)
        self.bits = SUB_BYTE_BITS.get(tensor.data_type)
        self.span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.dims, tensor.strides))
        flat = numpy.zeros(self.span, self.dtype)
        if elements is not None:
            flat[sum(index * step for index, step in zip(numpy.indices(tensor.dims), tensor.strides))] = elements
        raw = flat.view("uint8")
        if self.bits:
            raw = numpy.packbits(numpy.unpackbits(raw[:, None], 1, self.bits, "little"), bitorder="little")
        self.bytes = torch.from_numpy(raw)

    def array(self):
        if self.bits:
            return self.bytes
        return self.bytes.view(getattr(torch, self.dtype.name)).as_strided(self.tensor.dims, self.tensor.strides)

    def read(self, values):
        raw = self.bytes.cpu().numpy()
        if self.bits:
            each = numpy.unpackbits(raw, count=self.span * self.bits, bitorder="little").reshape(-1, self.bits)
            raw = numpy.packbits(each, 1, "little").flatten()
        return torch.from_numpy(
            raw.view(self.dtype).astype("float64").take(positions(self.tensor, values), mode="clip")
        )


def error(got, want):
    """Relative L2 error, or a twentieth of the worst single element's if that is more."""
    difference = torch.where(got == want, 0, got - want).abs()
    size = want.nan_to_num(0, 0, 0).abs()
    typical = size.square().mean().sqrt().clamp(min=1e-30)
    errors = torch.stack([difference.square().mean().sqrt() / typical, (difference / (size + typical)).max() / 20])
    return errors.nan_to_num(math.inf).max().item()


def check(graph, device):
    handle = ferrodnn.Handle(device)
    for plan in [graph.build(handle, engine=engine) for engine in handle.engines]:
        memories = {graph[uid]: elements for uid, elements in plan._native.random_inputs(0)}
        memories = {it: Memory(it, numpy.reshape(elements, it.dims)) for it, elements in memories.items()}
        memories |= {tensor: Memory(tensor) for tensor in plan.outputs}
        for tensor, memory in memories.items():
            memory.bytes = memory.bytes if tensor.is_runtime_scalar else memory.bytes.to(device)
        plan.execute({tensor: memory.array() for tensor, memory in memories.items()})

        values = {it: torch.tensor(it.value, dtype=torch.float64) for it in graph.tensors if it.value is not None}
        for tensor in sorted(plan.inputs, key=lambda tensor: tensor.ragged_offset is not None):
            values[tensor] = memories[tensor].read(values)
        for node in graph.nodes:
            attributes = {name: value for name, value in node.attributes.items() if value is not None}
            lists = {port: tensors for port, tensors in node.inputs.items() if isinstance(tensors, list)}
            single = {port: tensor for port, tensor in node.inputs.items() if port not in lists}
            attributes |= {f"{port}_type": tensor.data_type for port, tensor in single.items()}
            inputs = {port: values[tensor] for port, tensor in single.items()}
            inputs |= {port: [values[tensor] for tensor in tensors] for port, tensors in lists.items()}
            results = getattr(oracle, node.operation)(attributes, inputs, node.outputs)
            for port, tensor in node.outputs.items():
                values[tensor] = oracle.rounded(results[port].reshape(tensor.dims), tensor.data_type)
                if not tensor.is_virtual:
                    got, want = memories[tensor].read(values), values[tensor]
                    if tensor.ragged_offset is not None:
                        given = inputs["seq_len_kv" if port in ("dk", "dv") else "seq_len_q"]
                        counts = torch.arange(tensor.dims[2])[:, None] < oracle.lengths(given, len(got))
                        got = torch.where(counts, got, want)
                    assert error(got, want) <= tolerance(graph), f"{port} on {plan.engine}: {graph.to_json()}"


def tolerance(graph):
    types = {tensor.data_type for tensor in graph.tensors if "int" not in tensor.data_type} - {"boolean"}
    return max(TOLERANCES.get(name, 1.5e-2) for name in types or ["double"])


def sample(operation, seed):
    return ferrodnn.Graph._of(_native.sample(operation, seed).resolved())


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation(operation, device):
    for seed in range(80 if operation.startswith("sdpa") else 25):
        check(sample(operation, seed), device)


@pytest.mark.parametrize("operation", ["pointwise", "reduction", "elementwise", "scatter", "pad", "resize"])
def test_every_mode(operation, device):
    names = typing.get_args(getattr(_operations, f"{operation.title()}Mode"))
    missing = {name: 4 for name in names if f"{name}_fwd" not in names}  # "relu" is short for "relu_fwd"
    for graph in (sample(operation, seed) for seed in range(2000)):
        if missing[mode := graph.nodes[0].attributes["mode"]]:
            missing[mode] -= 1
            check(graph, device)
    assert not any(missing.values())


def test_attention_forward_and_backward_against_autograd(device):
    q, k, v, d_o = (torch.randn(2, heads, 40, 16, dtype=torch.float64, device=device) for heads in (4, 2, 2, 4))
    mask = torch.randn(1, 4, 40, 40, dtype=torch.float64, device=device)
    graph = ferrodnn.Graph("double")
    tensors = [graph.tensor_like(x) for x in (q, k, v, mask, d_o)]
    forward = graph.sdpa(*tensors[:3], attn_mask=tensors[3], generate_stats=True)
    backward = graph.sdpa_backward(*tensors[:3], forward.o, tensors[4], forward.stats, attn_mask=tensors[3], dbias=True)
    wanted = [graph.output(tensor) for tensor in backward]
    outputs = graph.build(device).execute(dict(zip(tensors, (q, k, v, mask, d_o))))

    def attend(*inputs):
        return torch.nn.functional.scaled_dot_product_attention(*inputs, enable_gqa=True)

    for tensor, gradient in zip(wanted, oracle.gradients(attend, [q, k, v, mask], d_o)):
        torch.testing.assert_close(outputs[tensor], gradient)
