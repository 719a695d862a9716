"""Operations that AOTAutograd is to write in terms of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from .._builder import DTYPES
from . import allocation, foreach, transformer

aten = torch.ops.aten

PYTORCHS = """cudnn_batch_norm cudnn_batch_norm_backward elu elu_backward celu softplus softplus_backward mish
mish_backward glu glu_backward hardshrink softshrink threshold _prelu_kernel _prelu_kernel_backward logit logit_backward
nan_to_num frac xlogy mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward
binary_cross_entropy_with_logits pixel_shuffle pixel_unshuffle channel_shuffle rot90 addmv addr aminmax
nansum log_sigmoid_forward log_sigmoid_backward im2col col2im"""
"""Those whose formulas in PyTorch give eager's results, from operations that are all translated."""


def _if_translatable(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """What stays in PyTorch is faster there as one operation."""

    def decompose(*arguments: Any, **keywords: Any) -> Any:
        tensors = [it for it in tree_leaves((arguments, keywords)) if isinstance(it, Tensor)]
        is_ours = all(it.dtype in DTYPES and it.device.type in ("cpu", "cuda") for it in tensors)
        return decomposition(*arguments, **keywords) if is_ours else NotImplemented

    return decompose


def _batch_norm_backward(*arguments: Any) -> Any:
    """Outside training the saved statistics are unused, and may be empty tensors, which no graph can take."""
    *tensors, mean, _, is_training, eps, wanted = arguments
    if is_training or mean is None:
        return NotImplemented
    return aten.native_batch_norm_backward(*tensors, None, None, False, eps, wanted)


def _cat(pieces: Sequence[Tensor], dim: int = 0) -> Any:
    """Empty pieces, with which caches start, count only for the type."""
    kept = [piece for piece in pieces if not statically_known_true(piece.numel() == 0)]
    if len(kept) in (0, len(pieces)):
        return NotImplemented
    dtype = kept[0].dtype
    for piece in pieces:
        dtype = torch.promote_types(dtype, piece.dtype)
    return torch.cat([piece.to(dtype) for piece in kept], dim)


_FORMULAS = get_decompositions([getattr(aten, name) for name in PYTORCHS.split()])
_OURS = {**allocation.DECOMPOSITIONS, **foreach.DECOMPOSITIONS, **transformer.DECOMPOSITIONS}

DECOMPOSITIONS: dict[Any, Any] = {
    **{operation: _if_translatable(formula) for operation, formula in (_FORMULAS | _OURS).items()},
    aten.native_batch_norm_backward.default: _batch_norm_backward,
    aten.cat.default: _cat,
}
