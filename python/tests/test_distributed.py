"""Models that are spread over two processes, which talk through gloo on the loopback interface."""

import copy
import os

import pytest

torch = pytest.importorskip("torch")

import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._python_dispatch import TorchDispatchMode

from ferrodnn.torch import clear_reports, reports

RANKS = 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 12), nn.Linear(12, 8)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(x)))


def compiled(function):
    return torch.compile(function, backend="ferrodnn")


def data_parallel(model, mesh):
    return compiled(nn.parallel.DistributedDataParallel(model))


def fully_sharded(model, mesh):
    for block in model:
        fully_shard(block, mesh=mesh)
    return compiled(fully_shard(model, mesh=mesh))


def tensor_parallel(model, mesh):
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return compiled(model)


def check_training(spread, mesh, splits_the_batch):
    """Three steps must leave the weights that one process gets from the whole batches."""
    torch.manual_seed(0)
    plain = nn.Sequential(Block(), Block())
    model = copy.deepcopy(plain)
    ours, own = spread(model, mesh), slice(dist.get_rank(), None, RANKS) if splits_the_batch else slice(None)
    optimizers = [torch.optim.SGD(it.parameters(), 0.5, foreach=False) for it in (plain, model)]
    clear_reports()
    for batch in torch.randn(3, 4, 8):
        for forward, x, optimizer in zip((plain, ours), (batch, batch[own]), optimizers):
            optimizer.zero_grad()
            forward(x).square().mean().backward()
            optimizer.step()
    whole = [it.full_tensor() if isinstance(it, DTensor) else it for it in model.parameters()]
    torch.testing.assert_close(whole, list(plain.parameters()))
    assert {it.kind for it in reports() if it.flops} == {"forward", "backward"}
    assert not any(it.left_flops for it in reports())


class Collectives(TorchDispatchMode):
    """Notes the size of each tensor that is summed over the processes."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if "all_reduce" in str(function):
            self.sizes.append(arguments[0].numel())
        return function(*arguments, **(keywords or {}))

    @classmethod
    def ignore_compile_internals(cls):
        return True


def check_order(mesh):
    """The last collective is ready first, and still comes last."""

    def function(x, y, z):
        first = collectives.all_reduce(x.sin(), "sum", mesh)
        second = collectives.all_reduce(y * first.sum(), "sum", mesh)
        return second.cos(), collectives.all_reduce(z, "sum", mesh) + 1

    inputs, ours = [torch.full([size], dist.get_rank() + 1.0) for size in (2, 3, 4)], compiled(function)
    torch.testing.assert_close(ours(*inputs), function(*inputs))
    with Collectives() as seen:
        ours(*inputs)
    assert seen.sizes == [2, 3, 4]


def work(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(store, RANKS), rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    for spread in (data_parallel, fully_sharded, tensor_parallel):
        torch.compiler.reset()
        check_training(spread, mesh, splits_the_batch=spread is not tensor_parallel)
    check_order(mesh)
    dist.destroy_process_group()


def test_every_kind_of_parallelism_trains_as_one_process_does(tmp_path):
    torch.multiprocessing.spawn(work, (str(tmp_path / "store"),), RANKS)
