"""What `torch.compile`'s mode and options ask for, and what each graph is for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from .._graph import Graph
from .._handle import handle_for

MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {},  # plans replay as CUDA graphs anyway
    "max-autotune": {"tune": True},
    "max-autotune-no-cudagraphs": {"tune": True, "ferrodnn.replay": 0},
}


@dataclass(frozen=True, kw_only=True)
class Options:
    freezes: bool = False
    """Whether weights are packed once."""
    tunes: bool = False
    """Whether each graph's variants are timed, unless the tuning store knows the fastest."""
    knobs: Mapping[str, float | str] = field(default_factory=dict)

    @classmethod
    def of(cls, mode: str, options: Mapping[str, Any]) -> Options:
        if mode not in MODES:
            raise ValueError(f"ferrodnn has no mode {mode!r}; it has {', '.join(MODES)}")
        rest = {**MODES[mode], **options}
        freezes, tunes = bool(rest.pop("freeze", False)), bool(rest.pop("tune", False))
        if unknown := [name for name in rest if name not in _knobs()]:
            raise ValueError(f"ferrodnn has no option {unknown[0]!r}; it has freeze, tune, {', '.join(_knobs())}")
        return cls(
            freezes=freezes,
            tunes=tunes,
            knobs={name: int(it) if isinstance(it, bool) else it for name, it in rest.items()},
        )


class Role(NamedTuple):
    """What a graph is for."""

    kind: str
    visible_outputs: int | None = None
    """How many outputs the user may see. The others are saved for the backward graph, in any layout."""
    options: Options = Options()
    name: str = ""
    is_cut_short: bool = False


@cache
def _knobs() -> list[str]:
    """The built-in engines have the same ones, for any graph."""
    graph = Graph()
    graph.output(graph.pointwise("neg", graph.tensor([1])))
    return [knob.name for knob in handle_for("cpu").knobs(graph, "cpu")]
