"""PyTorch's flags that allow TF32, for matrix products and for convolutions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from ._options import Role
from ._program import Program
from ._shapes import Spec

KNOB = "ferrodnn.tf32"
SETTINGS = {(False, False): 0, (True, True): 1, (True, False): 2, (False, True): 3}
"""The knob, by whether matrix products and whether convolutions may round."""
PRODUCTS = ("mm", "mv", "convolution")


def following_tf32_flags(module: fx.GraphModule, role: Role) -> Callable[[list[Any]], Any]:
    """The graph's program. An option that sets the knob overrides the flags."""
    is_concerned = KNOB not in role.options.knobs and any(map(_may_round, module.graph.nodes))
    return _ForEachSetting(module, role) if is_concerned else Program(module, role)


def _may_round(node: fx.Node) -> bool:
    is_product = node.op == "call_function" and any(part in str(node.target) for part in PRODUCTS)
    operands = (operand.meta["traced"] for operand in node.all_input_nodes)
    return is_product and any(
        isinstance(x, Spec) and (x.device.type, x.dtype) == ("cuda", torch.float32) for x in operands
    )


class _ForEachSetting:
    """The flags are read at each call, as eager PyTorch reads them. Dynamo does not guard all of them."""

    def __init__(self, module: fx.GraphModule, role: Role) -> None:
        self._module, self._role = module, role
        self._programs: dict[int, Program] = {}
        self._boxed_call = True

    def __call__(self, arguments: list[Any]) -> Any:
        flags: Any = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
        setting = SETTINGS[flags[0].fp32_precision == "tf32", flags[1].fp32_precision == "tf32"]
        if setting not in self._programs:
            options = replace(
                self._role.options, knobs={**self._role.options.knobs, **({KNOB: setting} if setting else {})}
            )
            self._programs[setting] = Program(self._module, self._role._replace(options=options))
        return self._programs[setting](arguments)
