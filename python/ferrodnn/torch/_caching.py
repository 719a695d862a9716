"""Has AOTAutograd keep its graphs for the next process, as it does for Inductor.

PyTorch's key covers the captured graph, the inputs' types and shapes, its own code and its compilers' settings, and it
checks an entry's guards on sizes. This adds what that key leaves out, and passes over the graphs that no key can cover.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache, BypassAOTAutogradCache, check_node_safe
from torch._inductor.codecache import CacheBase

from .._native import VERSION
from ._options import Role
from ._trace_store import entries_of, store_directory

OWNERS = ("torch", "builtins", "_operator", "math")
NAMESPACES = ("aten", "prims")
HIGHER_ORDER = ("autograd_function_apply", "tag_activation_checkpoint")
"""Others, such as the call of a Triton kernel, may name something that only this process has."""
SETTINGS = {
    "force_autograd_cache": True,
    "bundled_autograd_cache": True,
    "enable_remote_autograd_cache": False,
    "bypass_autograd_cache_key": False,
    # An entry is written once it has both graphs. Ours are planned at their first call anyway.
    "force_non_lazy_backward_lowering": True,
}


@contextmanager
def cached_on_disk(module: fx.GraphModule, inputs: Sequence[Any], role: Role) -> Iterator[None]:
    directory = store_directory()
    if directory is None or not (_are_plain(inputs) and _is_self_contained(module)):
        yield
        return
    tensors = [(it.storage_offset(), it.is_leaf) for it in inputs if isinstance(it, Tensor)]
    tag = repr((torch.compiler.config.cache_key_tag, VERSION, _our_code(), role, tensors, _state(), _devices()))
    with (
        torch._functorch.config.patch(SETTINGS),
        torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
        patch.object(AOTAutogradCache, "_get_tmp_dir_for_key", partial(entries_of, directory)),
        # It takes seconds to hash Triton, which we do not use.
        patch.object(CacheBase, "get_system", dict),
    ):
        yield


def _are_plain(inputs: Sequence[Any]) -> bool:
    """A subclass brings its own code. The guards for inputs that share memory are not among those of an entry."""
    tensors = [it for it in inputs if not isinstance(it, int | float | torch.SymInt | torch.SymFloat)]
    if not all(type(it) in (Tensor, torch.nn.Parameter) and it.layout == torch.strided for it in tensors):
        return False
    if torch._C._are_functorch_transforms_active() or any(it.is_nested for it in tensors):
        return False
    return len({it.untyped_storage()._cdata for it in tensors}) == len(tensors)


def _is_self_contained(module: fx.GraphModule) -> bool:
    """Whether the graph's text and PyTorch's code say all that it does. The key has no tensor's elements."""
    for node in module.graph.nodes:
        try:
            check_node_safe(node)
        except BypassAOTAutogradCache:
            return False
        if node.op == "get_attr":
            inner = getattr(module, node.target, None)
            if not (isinstance(inner, fx.GraphModule) and _is_self_contained(inner)):
                return False
        elif node.op == "call_module" or (node.op == "call_function" and not _is_built_in(node.target)):
            return False
    return True


def _is_built_in(function: Any) -> bool:
    """The gradient or the decomposition of a custom operation may change under the same name."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(function).partition(".")[0] in NAMESPACES
    if isinstance(function, torch._ops.HigherOrderOperator):
        return function.name() in HIGHER_ORDER
    return str(getattr(function, "__module__", None)).partition(".")[0] in OWNERS


@cache
def _our_code() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)).hexdigest()


def _state() -> list[Any]:
    """What PyTorch's operations consult as they are traced."""
    backends: Any = torch.backends
    cuda, cudnn, mkldnn, einsum = backends.cuda, backends.cudnn, backends.mkldnn, backends.opt_einsum
    return [
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()),
        (torch.get_default_dtype(), torch.get_default_device(), torch._C._is_view_replay_enabled()),
        [(torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")],
        (torch.is_autocast_cache_enabled(), torch.get_deterministic_debug_mode()),
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.math_sdp_enabled(), cuda.cudnn_sdp_enabled()),
        (cuda.fp16_bf16_reduction_math_sdp_allowed(), torch._C._get_sdp_priority_order()),
        [it.fp32_precision for it in (cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)],
        (cudnn.enabled, cudnn.deterministic, cudnn.benchmark, mkldnn.enabled, backends.mha.get_fastpath_enabled()),
        (einsum.is_available(), einsum.enabled, einsum.strategy),
        (torch._dynamo.config.capture_scalar_outputs, torch._dynamo.config.capture_dynamic_output_shape_ops),
        (torch._dynamo.config.specialize_float, fx.experimental._config.backed_size_oblivious),
    ]


def _devices() -> list[Any]:
    """PyTorch chooses its kinds of attention, and the layouts of convolutions, by the hardware."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    described = [(torch.cuda.get_device_name(it), torch.cuda.get_device_capability(it)) for it in gpus]
    cuda = (described, torch.cuda.current_device(), torch.backends.cudnn.version()) if gpus else None
    return [torch.backends.cpu.get_cpu_capability(), torch.get_num_threads(), cuda]
