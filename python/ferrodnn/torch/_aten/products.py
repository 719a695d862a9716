"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._builder import Builder, Operand, Value, channels_last, require
from .promotion import number, opmath
from .registry import translates

Sizes = Sequence[int]


@translates("mm bmm")
def matmul(b: Builder, left: Value, right: Value) -> Value:
    product = b.new(b.spec().shape)
    b.add("matmul", a=left, b=right, c=product)
    return product


@translates("addmm baddbmm")
def add_matmul(b: Builder, term: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Operand:
    alpha, beta = (number(factor, opmath(b.spec().dtype)) for factor in (alpha, beta))
    if alpha == 0 and b.wide.is_floating_point:
        # BLAS does not read the factors then, but PyTorch's own kernels do, and which is called depends on the sizes.
        is_blas = "addmm" in b.operation and b.device.type == "cpu" and left.dtype == opmath(left.dtype)
        require(is_blas, "alpha is 0, and whether a NaN comes through is up to PyTorch's kernel")
        return b.scaled(term, beta) if beta else b.expand(0.0, b.spec().shape)
    product = b.scaled(matmul(b, left, right), alpha)
    return b.map("add", product, b.scaled(term, beta)) if beta else product


@translates("mv dot")
def with_a_vector(b: Builder, left: Value, right: Value) -> Value:
    rows = b.reshape(left, [*(left.shape[:-1] or [1]), *right.shape])
    product = b.new([rows.shape[0], 1])
    b.add("matmul", a=rows, b=b.reshape(right, [*right.shape, 1]), c=product)
    return b.reshape(product, b.spec().shape)


def per_axis(sizes: Sizes, x: Value) -> list[int]:
    """One size stands for all spatial axes."""
    return list(sizes) * (len(x.shape) - 2) if len(sizes) == 1 else list(sizes)


def per_channel(b: Builder, vector: Value, x: Value) -> Value:
    return b.reshape(vector, [1, vector.shape[0]] + [1] * (len(x.shape) - 2))


def across_channels(x: Value) -> list[int]:
    return [0, *range(2, len(x.shape))]


def convolve(b: Builder, x: Value, w: Value, shape: Sizes, is_transposed: bool, **geometry: Sizes) -> Value:
    """Images between convolutions are channels-last, whatever the model's layout, since that is the fastest."""
    result = b.new(shape, channels_last(shape))
    if is_transposed:
        b.add("conv_dgrad", dy=x, w=w, dx=result, **geometry)
    else:
        b.add("conv_fprop", x=x, w=w, y=result, **geometry)
    return result


def geometry_of(x: Value, stride: Sizes, padding: Sizes, dilation: Sizes) -> dict[str, Any]:
    lists = {"stride": stride, "pre_padding": padding, "post_padding": padding, "dilation": dilation}
    return {name: per_axis(sizes, x) for name, sizes in lists.items()}


@translates("convolution")
def convolution(b: Builder, x: Value, w: Value, bias: Value | None, *options: Any) -> Value:
    stride, padding, dilation, is_transposed, *_ = options
    y = convolve(b, x, w, b.spec().shape, is_transposed, **geometry_of(x, stride, padding, dilation))
    return b.map("add", y, per_channel(b, bias, y)) if bias else y


@translates("convolution_backward")
def convolution_backward(b: Builder, dy: Value, x: Value, w: Value, *options: Any) -> list[Value]:
    _, stride, padding, dilation, is_transposed, *_ = options
    geometry, dw = geometry_of(x, stride, padding, dilation), b.new(w.shape)
    b.add("conv_wgrad", dy=x if is_transposed else dy, x=dy if is_transposed else x, dw=dw, **geometry)
    dbias = b.reshape(b.reduce("add", dy, across_channels(dy)), dy.shape[1:2])
    return [convolve(b, dy, w, x.shape, not is_transposed, **geometry), dw, dbias]
