"""Interpolation of signals, images and volumes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from .._builder import Builder, Value, require
from .registry import translates

MODES = {
    **{f"upsample_nearest{axes}d": "nearest" for axes in "123"},
    **{f"_upsample_nearest_exact{axes}d": "nearest_exact" for axes in "123"},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], "linear"),
    "upsample_bicubic2d": "cubic",
}


def sampling(mode: str, x: Value, options: Sequence[Any]) -> dict[str, Any]:
    align_corners, *scales = [False, *options] if "nearest" in mode else options
    scales = [scale for scale in scales if scale and scale > 0 and not align_corners]
    require(len(scales) in (0, x.rank - 2), "only some axes have a scale")
    return {"mode": mode, "align_corners": align_corners, "scales": scales or None}


def resize(mode: str, b: Builder, x: Value, size: Sequence[int], *options: Any) -> Value:
    require(x.dtype.is_floating_point or "nearest" in mode, "it interpolates integers")
    y = b.new(b.spec().shape, dtype=x.dtype)
    b.add("resize", x=x, y=y, **sampling(mode, x, options))
    return y


def resize_backward(
    mode: str, b: Builder, dy: Value, size: Sequence[int], shape: Sequence[int], *options: Any
) -> Value:
    dx = b.new(shape)
    b.add("resize_backward", dy=dy, dx=dx, **sampling(mode, dy, options))
    return dx


for name, mode in MODES.items():
    translates(name)(partial(resize, mode))
    translates(f"{name}_backward")(partial(resize_backward, mode))
