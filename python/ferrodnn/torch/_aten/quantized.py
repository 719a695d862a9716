"""Products of quantized matrices."""

from __future__ import annotations

from typing import Any

import torch

from .._builder import Builder, Value, nested, require
from .registry import translates

INT4_GROUPS = (32, 64, 128, 256)
INT4_PANELS = {"AVX512": 64, "AVX2": 32}
"""By instruction set, the columns of a panel whose two halves PyTorch packs into the same bytes."""
PLAIN_INT4_PANEL = 32
"""With other instruction sets a byte holds two neighbours, as it does in any last panel that is not whole."""


def _product(b: Builder, left: Value, right: Value) -> Value:
    product = b.new(b.spec().shape)
    b.add("matmul", a=left, b=right, c=product)
    return product


@translates("_weight_int8pack_mm")
def int8_weights(b: Builder, x: Value, codes: Value, scales: Value) -> Value:
    return b.map("mul", _product(b, x, b.permute(codes, [1, 0])), scales)


@translates("_weight_int4pack_mm_for_cpu")
def int4_weights(b: Builder, x: Value, packed: Value, group: int, parameters: Value) -> Value:
    """The weights are `(code - 8) * scale + offset`, and `parameters` is `[groups, columns, (scale, offset)]`."""
    columns, k, group = int(packed.shape[0]), 2 * int(packed.shape[1]), int(group)
    fits = group in INT4_GROUPS and k % group == 0 and columns % 16 == 0 and x.shape[1] == k
    require(fits and parameters.shape == (k // group, columns, 2), "PyTorch refuses its sizes")
    capability = torch.backends.cpu.get_cpu_capability()
    width = INT4_PANELS.get(capability, PLAIN_INT4_PANEL)
    whole = columns - columns % width

    def part(start: int, count: int, width: int, in_halves: bool) -> Value:
        own = b.narrow(packed, 0, start, count), b.narrow(parameters, 1, start, count)
        return _times_panels(b, b.reshape(x, [1, 1, x.shape[0], k]), *own, width, in_halves)

    parts = [part(0, whole, width, capability in INT4_PANELS)] if whole else []
    parts += [part(whole, columns - whole, columns - whole, False)] if columns > whole else []
    if len(parts) == 1:
        return parts[0]
    y = b.new(b.spec().shape)
    b.add("concat", inputs=parts, axis=1, y=y)
    return y


def _times_panels(b: Builder, x: Value, packed: Value, parameters: Value, width: int, in_halves: bool) -> Value:
    """A batch of products: one for the low nibbles of each panel `[K, width / 2]`, and one for the high."""
    rows, k, groups, columns = x.shape[2], int(x.shape[3]), *map(int, parameters.shape[:2])
    panels, half = columns // width, width // 2
    shifts = b.cast(b.positions(2, axis=1, rank=5, step=4), torch.uint8)
    shifted = b.apply(
        "shift_right", b.reshape(packed, [panels, 1, groups, k // groups, half]), shifts, dtype=torch.uint8
    )
    codes = b.apply("bitwise_and", shifted, b.constant(15, torch.uint8), dtype=torch.uint8)

    within, nibble, byte = ([2, half], 3, 4) if in_halves else ([half, 2], 4, 3)
    parameters = b.permute(b.reshape(parameters, [groups, 1, panels, *within, 2]), [2, nibble, 0, 1, byte, 5])
    scales, offsets = (b.reshape(b.narrow(parameters, 5, at, 1), parameters.shape[:5]) for at in range(2))
    weights = b.new(codes.shape, nested(codes.shape, range(5)))
    scaled = b.map("mul", b.map("sub", b.cast(codes, torch.float32), 8.0), scales)
    b.add("pointwise", mode="add", in_0=scaled, in_1=offsets, out_0=weights)

    shape, order = [panels, 2, rows, half], [2, 0, 1, 3] if in_halves else [2, 0, 3, 1]
    product = b.new(shape, nested(shape, order))
    b.add("matmul", a=x, b=b.reshape(weights, [panels, 2, k, half]), c=product)
    return b.reshape(b.permute(product, order), [rows, columns])


@translates("ferrodnn::int4_linear")
def int4_rows(b: Builder, x: Value, nibbles: Value, group: int, parameters: Value) -> Value:
    """The weights are `code * scale + offset`, and `parameters` is `[groups, columns, (scale, offset)]`."""
    columns, k = nibbles.shape[0], 2 * nibbles.shape[1]
    shape = [columns, k // group, group]
    scales, offsets = (b.narrow(b.permute(parameters, [1, 0, 2]), 2, at, 1) for at in range(2))
    weights = b.new(shape, nested(shape, range(3)), x.dtype)
    b.add("pointwise", mode="add", in_0=b.map("mul", b.nibbles(nibbles, shape), scales), in_1=offsets, out_0=weights)
    return _product(b, x, b.permute(b.reshape(weights, [columns, k]), [1, 0]))


@translates("_int_mm")
def integers(b: Builder, left: Value, right: Value) -> Value:
    require(b.device.type == "cpu", "a GPU would sum its integers as floats")
    return _product(b, left, right)


@translates("_scaled_mm")
def scaled(b: Builder, left: Value, right: Value, scale_a: Value, scale_b: Value, *options: Any, **named: Any) -> Value:
    require(b.device.type == "cpu", "it is translated only for the CPU")
    named |= zip(["bias", "scale_result"], options)
    require(named.get("scale_result") is None, "it scales its result")
    fits = scale_a.shape in ((), (1,), (1, 1), (left.shape[0], 1))
    require(fits and scale_b.shape in ((), (1,), (1, 1), (1, right.shape[1])), "its scales are in blocks")
    y = b.map("mul", b.map("mul", _product(b, left, right), scale_a), scale_b)
    return b.map("add", y, named["bias"]) if named.get("bias") else y
