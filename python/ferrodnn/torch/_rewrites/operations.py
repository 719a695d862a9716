"""ferrodnn's own operations in ATen graphs. They have shapes and translations, and no kernels in PyTorch.

An `order` lists a result's axes from outermost in. `seeds[index]` names a random stream.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

ATTENDED = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seeds, int index, float dropout, bool is_causal, float? scale"
)

_library = torch.library.Library("ferrodnn", "DEF")
_library.define("dropout_mask(Tensor seeds, int index, SymInt[] shape, int[] order, float probability) -> Tensor")
_library.define(f"attention(int[] order, {ATTENDED}) -> (Tensor, Tensor)")
_library.define(
    f"attention_backward(Tensor d_o, Tensor o, Tensor stats, {ATTENDED}) -> (Tensor, Tensor, Tensor, Tensor?)"
)
_library.define("int4_linear(Tensor x, Tensor nibbles, int group, Tensor parameters) -> Tensor")

int4_linear = torch.ops.ferrodnn.int4_linear.default
dropout_mask = torch.ops.ferrodnn.dropout_mask.default
attention = torch.ops.ferrodnn.attention.default
attention_backward = torch.ops.ferrodnn.attention_backward.default


def _dropout_mask(seeds: Tensor, index: int, shape: Sequence[int], order: list[int], probability: float) -> Tensor:
    return torch.empty_permuted(shape, order, dtype=torch.bool, device=seeds.device)


def _attention(order: list[int], q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    o = torch.empty_permuted([*q.shape[:3], v.shape[3]], order, dtype=q.dtype, device=q.device)
    return o, q.new_empty([*q.shape[:3], 1], dtype=torch.promote_types(q.dtype, torch.float32))


def _attention_backward(d_o: Tensor, o: Tensor, stats: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
    return tuple(None if x is None else torch.empty_like(x) for x in arguments[:4])


torch.library.register_fake(dropout_mask, _dropout_mask, lib=_library)
torch.library.register_fake(attention, _attention, lib=_library)
torch.library.register_fake(attention_backward, _attention_backward, lib=_library)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[1:6])
    ctx.options = inputs[6:]


def _differentiate(ctx: Any, d_o: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return None, *attention_backward(d_o, *ctx.saved_tensors, *ctx.options), *[None] * 5


torch.library.register_autograd(attention, _differentiate, setup_context=_save, lib=_library)
