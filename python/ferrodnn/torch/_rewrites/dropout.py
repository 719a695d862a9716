"""Dropout as a pure function of a seed, so that it fuses, and comes out the same when it is computed again."""

from __future__ import annotations

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from .editing import Editor, arguments_of, layout_of, results
from .operations import dropout_mask

aten = torch.ops.aten


class Seeds:
    """One draw from PyTorch's generator for all the random streams of a graph. It needs no input, so it cuts nothing."""

    def __init__(self, editor: Editor) -> None:
        self._editor, self._count = editor, 0
        self._node: fx.Node | None = None

    def take(self, before: fx.Node) -> tuple[fx.Node, int]:
        if self._node is None:
            limits = torch.iinfo(torch.int64)
            self._node = self._editor.add(
                before, aten.randint.low, limits.min, limits.max, [1], device=self._editor.device
            )
        self._count += 1
        return self._node, self._count - 1

    def draw(self) -> None:
        """Gives the draw its size, and its place before the first use."""
        if self._node is not None:
            next(node for node in self._editor.graph.nodes if node in self._node.users).prepend(self._node)
            self._node.update_arg(2, [self._count])
            self._node.meta = {"recompute": CheckpointPolicy.MUST_SAVE}
            self._editor.evaluate(self._node)


def rewrite_dropout(editor: Editor, seeds: Seeds) -> None:
    for node in editor.nodes(aten.native_dropout.default):
        x, probability, is_training = arguments_of(node).values()
        if is_training is False or not (isinstance(probability, float) and 0 < probability < 1 and editor.can_take(x)):
            continue
        shape, order = editor.sizes(node, x), layout_of(node.meta["val"][0])
        mask = editor.add(node, dropout_mask, *seeds.take(node), shape, order, probability)
        y = editor.add(node, aten.mul.Tensor, editor.add(node, aten.mul.Tensor, x, mask), 1 / (1 - probability))
        for result in results(node, (0, 1)):
            editor.replace(result, (y, mask)[result.args[1]])
        editor.erase(node)
