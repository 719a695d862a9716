"""An embedding's gradient is added straight to the other gradient of its table, as with weights that a head shares.

That spares a table of zeros, and reading it again.
"""

from __future__ import annotations

from typing import Any

import torch

from .editing import Editor, are_equal, arguments_of

aten = torch.ops.aten


def rewrite_tied_embeddings(editor: Editor) -> None:
    for node in editor.nodes(aten.embedding_dense_backward.default):
        dy, indices, _, padding, by_frequency = arguments_of(node).values()
        total: Any = next(iter(node.users), None)
        if len(node.users) != 1 or total.target is not aten.add.Tensor or total.kwargs or by_frequency:
            continue
        others = [it for it in total.all_input_nodes if it is not node]
        table = node.meta["val"]
        if len(others) != 1 or not editor.can_take(dy, *others) or table.itemsize < 4:
            continue  # in 16 bits, adding one row after another would round more often
        if others[0].meta["val"].dtype != table.dtype or not are_equal(others[0].meta["val"].shape, table.shape):
            continue
        if padding >= 0:
            is_padding = editor.add(
                total, aten.eq.Scalar, editor.add(total, aten.unsqueeze.default, indices, -1), padding
            )
            dy = editor.add(total, aten.masked_fill.Scalar, dy, is_padding, 0)
        editor.replace(total, editor.add(total, aten.index_put.default, others[0], [indices], dy, True))
