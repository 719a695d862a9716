"""Sizes that are given when a plan is executed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any


class Size:
    """A whole number that may change from one execution to the next, and stands wherever a graph takes one.

    `+`, `-`, `*`, `//` and `%` make further sizes of sizes and integers.

    Args:
        name: What `Plan.resized` calls it: letters, digits and `_`.
        typical: The value that a plan is built for first.
    """

    __slots__ = ("_formula", "_typical")

    def __init__(self, name: str, typical: int) -> None:
        self._formula = name
        self._typical: Mapping[str, int] = {name: typical}

    def __str__(self) -> str:
        return self._formula

    def __repr__(self) -> str:
        return f"<Size {self}>"

    def _combine(self, left: Size | int, operator: str, right: Size | int) -> Size:
        if not (isinstance(left, Size | int) and isinstance(right, Size | int)):
            raise TypeError(f"a size is a whole number, and {left!r} {operator} {right!r} is none")
        result = Size(f"({left} {operator} {right})", 0)
        result._typical = {name: it for side in (left, right) for name, it in getattr(side, "_typical", {}).items()}
        return result

    def __add__(self, other: Size | int) -> Size:
        return self._combine(self, "+", other)

    def __radd__(self, other: int) -> Size:
        return self._combine(other, "+", self)

    def __sub__(self, other: Size | int) -> Size:
        return self._combine(self, "-", other)

    def __rsub__(self, other: int) -> Size:
        return self._combine(other, "-", self)

    def __mul__(self, other: Size | int) -> Size:
        return self._combine(self, "*", other)

    def __rmul__(self, other: int) -> Size:
        return self._combine(other, "*", self)

    def __floordiv__(self, other: Size | int) -> Size:
        return self._combine(self, "//", other)

    def __rfloordiv__(self, other: int) -> Size:
        return self._combine(other, "//", self)

    def __mod__(self, other: Size | int) -> Size:
        return self._combine(self, "%", other)

    def __rmod__(self, other: int) -> Size:
        return self._combine(other, "%", self)

    def __neg__(self) -> Size:
        return self._combine(0, "-", self)


def sizes_in(value: Any) -> Iterator[tuple[int, Size]]:
    """Those among a number or a list of numbers, each with its position."""
    entries = value if isinstance(value, list | tuple) else [value]
    return ((position, entry) for position, entry in enumerate(entries) if isinstance(entry, Size))


def with_placeholders(value: Any) -> Any:
    """The number or the list, with a 1 in the place of each size."""
    if isinstance(value, list | tuple):
        return [with_placeholders(entry) for entry in value]
    return 1 if isinstance(value, Size) else value
