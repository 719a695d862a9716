"""What `torch.compile`'s mode and options ask for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Options:
    freezes: bool = False
    """Whether weights are packed once."""
    tunes: bool = False
    """Whether each graph's variants are timed, unless the tuning store knows the fastest."""
    knobs: Mapping[str, float | str] = field(default_factory=dict)
