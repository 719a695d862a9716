"""Changes to a graph of ATen operations, made while its forward and backward parts are still together."""

from __future__ import annotations

from torch import fx

from .attention import rewrite_attention
from .cross_entropy import rewrite_cross_entropy
from .dropout import Seeds, rewrite_dropout
from .editing import Editor
from .factors import rewrite_factors
from .slices import join_slices
from .strided import rewrite_strided
from .templates import drop_templates
from .tied_embeddings import rewrite_tied_embeddings
from .unsigned import rewrite_unsigned_products


def rewrite(module: fx.GraphModule) -> None:
    editor = Editor(module.graph)
    seeds = Seeds(editor)
    drop_templates(editor)
    rewrite_strided(editor)
    rewrite_factors(editor)
    rewrite_unsigned_products(editor)
    rewrite_cross_entropy(editor)
    rewrite_tied_embeddings(editor)
    join_slices(editor)
    rewrite_dropout(editor, seeds)
    rewrite_attention(editor, seeds)
    seeds.draw()
    module.graph.eliminate_dead_code()
    module.recompile()
