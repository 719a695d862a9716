"""The negative log likelihood, of rows of classes or of images."""

from __future__ import annotations

import torch

from .._builder import Builder, Operand, Value, replaced
from .indexing import take
from .registry import translates

NONE, MEAN, SUM = range(3)


def classes_of(b: Builder, x: Value, target: Value, ignored: int) -> tuple[int, Value, Value]:
    """The axis of the classes, which targets count, and the targets with 0 for the others, in the rank of `x`."""
    axis = min(x.rank - 1, 1)
    target = b.cast(b.reshape(target, replaced(x.shape, axis, 1)), torch.int64)
    counts = b.compare("neq", target, ignored)
    return axis, counts, b.where(counts, target, 0, torch.int64)


def weights_of(b: Builder, weight: Value | None, axis: int, classes: Value) -> Operand:
    return (
        take(b, b.reshape(weight, replaced([1] * classes.rank, axis, weight.shape[0])), {axis: classes})
        if weight
        else 1.0
    )


@translates("nll_loss_forward nll_loss2d_forward")
def nll_loss(b: Builder, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int) -> list[Value]:
    axis, counts, classes = classes_of(b, x, target, ignored)
    weights = weights_of(b, weight, axis, classes)
    losses = b.where(counts, b.map("mul", b.map("neg", take(b, x, {axis: classes})), weights), 0.0)
    if reduction == NONE and x.rank > 1:
        return [b.reshape(losses, b.spec().shape), b.constant(0, x.dtype)]
    loss, total = (b.reshape(b.reduce("add", it, range(x.rank)), []) for it in (losses, b.where(counts, weights, 0.0)))
    return [b.map("div", loss, total) if reduction == MEAN else loss, total]


@translates("nll_loss_backward nll_loss2d_backward")
def nll_loss_backward(
    b: Builder, dy: Value, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int, total: Value
) -> Value:
    """A comparison with the target, which fuses with the gradient of the softmax where a scatter would not."""
    axis, counts, classes = classes_of(b, x, target, ignored)
    dy = b.map("div", dy, total) if reduction == MEAN else b.reshape(dy, classes.shape) if reduction == NONE else dy
    gradients = b.where(counts, b.map("mul", b.map("neg", dy), weights_of(b, weight, axis, classes)), 0.0)
    return b.where(b.compare("eq", b.positions(x.shape[axis], axis, x.rank), classes), gradients, 0.0)
