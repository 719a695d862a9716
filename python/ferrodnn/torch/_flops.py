"""The floating-point operations in the products of an ATen node."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import fx

from ._aten import TRANSLATIONS
from ._shapes import Spec

MATRIX_PRODUCTS = {
    "mm": 0,
    "bmm": 0,
    "addmm": 1,
    "baddbmm": 1,
    "_int_mm": 0,
    "_scaled_mm": 0,
    "_weight_int8pack_mm": 0,
    "_weight_int4pack_mm_for_cpu": 0,
    "_weight_int4pack_mm": 0,
    "int4_linear": 0,
    "mv": 0,
    "addmv": 1,
    "dot": 0,
}
"""The position of the left factor."""
LAYERS = ("convolution", "attention", "_scaled_dot_product", "_grouped_mm", "grouped_mm_fallback", "mkldnn_rnn_layer")


def flops(node: fx.Node) -> int | None:
    """`None` if the node may hold products, but there is no telling how many."""
    name, result = getattr(node.target, "__name__", "").split(".")[0], node.meta["spec"]
    specs: list[Any] = [argument.meta["spec"] for argument in node.args if isinstance(argument, fx.Node)]
    is_known = result is not None and None not in specs
    if name in MATRIX_PRODUCTS:
        return 2 * math.prod(result.shape) * specs[MATRIX_PRODUCTS[name]].shape[-1] if is_known else None
    if name.startswith(LAYERS) and getattr(node.target, "namespace", "") in ("aten", "ferrodnn", "transformers"):
        return _of_layer(name, node.args, specs, result) if is_known else None
    if str(node.target) in TRANSLATIONS or {torch.Tag.core, torch.Tag.pointwise} & set(
        getattr(node.target, "tags", ())
    ):
        return 0
    operands = (operand.meta["spec"] for operand in node.all_input_nodes)
    matrices = sum(
        not isinstance(spec, Spec) or (len(spec.shape) > 1 and spec.dtype != torch.int64) for spec in operands
    )
    return None if matrices > 1 else 0


def _of_layer(name: str, arguments: Any, specs: list[Spec], result: Any) -> int | None:
    if name == "convolution":
        image, is_transposed = specs[0], arguments[6]
        return 2 * math.prod((image if is_transposed else result).shape) * math.prod(specs[1].shape[1:])
    if name == "convolution_backward":
        (gradient, image, weight), is_transposed = specs[:3], arguments[7]
        products = sum(spec is not None for spec in result[:2])
        return 2 * products * math.prod((image if is_transposed else gradient).shape) * math.prod(weight.shape[1:])
    if name in ("attention", "attention_backward"):
        products, (q, k) = (5, specs[3:5]) if name.endswith("backward") else (2, specs[:2])
        return 2 * products * math.prod(q.shape) * k.shape[-2]
    if name.startswith("grouped_mm_fallback"):
        return (4 if name.endswith("backward") else 2) * math.prod(specs[0].shape) * specs[1].shape[-1]
    if name.startswith("_scaled_dot_product"):
        products, (q, k) = (5, specs[1:3]) if name.endswith("backward") else (2, specs[:2])
        return 2 * products * math.prod(q.shape) * k.shape[-2]
    if name == "_grouped_mm":
        left, right = specs[:2]
        groups_of_columns = left.shape[0] if len(left.shape) > len(right.shape) else 1
        return 2 * math.prod(left.shape) * right.shape[-1] // groups_of_columns
    if name.startswith("mkldnn_rnn_layer"):
        steps, weights = math.prod(specs[0].shape[:-1]), sum(math.prod(weight.shape) for weight in specs[1:3])
        return (4 if name.endswith("backward") else 2) * steps * weights
    return None
