"""Arithmetic on lone numbers of the host, which Dynamo makes of Python's floats and optimizers keep as tensors."""

from __future__ import annotations

import torch
from torch import fx

from .._native import Error
from ._aten import TRANSLATIONS, check
from ._builder import Declined
from ._shapes import Spec

aten = torch.ops.aten

CONVERSIONS = {torch.ops.prims.convert_element_type.default, aten._to_copy.default, aten.scalar_tensor.default}


def move_scalars(graph: fx.Graph, device: torch.device) -> None:
    """Has the GPU compute the numbers that only its elementwise work needs. There they fuse, and cost nothing."""
    for node in reversed(graph.nodes):
        spec = node.meta["spec"]
        if not (isinstance(spec, Spec) and spec.device != device and spec.shape == () and _is_elementwise(node)):
            continue
        results = [user.meta["spec"] if _is_elementwise(user) else None for user in node.users]
        # PyTorch rounds a number of the GPU's to the type of the tensors that it meets, and not one of the host's.
        if all(it and it.device == device and it.dtype in (spec.dtype, torch.float32, torch.float64) for it in results):
            node.meta["spec"] = spec._replace(device=device)
            if not all(_is_ours(it, device) for it in (node, *node.users)):
                node.meta["spec"] = spec


def _is_ours(node: fx.Node, device: torch.device) -> bool:
    try:
        check(node, device)
    except (Declined, Error):
        return False
    return True


def _is_elementwise(node: fx.Node) -> bool:
    is_pointwise = node.target in CONVERSIONS or torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_pointwise and str(node.target) in TRANSLATIONS and isinstance(node.meta["spec"], Spec)
