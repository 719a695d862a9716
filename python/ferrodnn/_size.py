"""Sizes that are given when a plan is executed."""

from __future__ import annotations


class Size:
    """A formula of a graph's named sizes, which stands wherever the graph takes a whole number.

    It comes from `Graph.size`, and from `+`, `-`, `*`, `//` and `%` of sizes and integers.
    """

    __slots__ = ("_formula",)

    def __init__(self, formula: str) -> None:
        self._formula = formula

    def __str__(self) -> str:
        return self._formula

    def __repr__(self) -> str:
        return f"Size({str(self)!r})"

    def _combine(self, left: Size | int, operator: str, right: Size | int) -> Size:
        if not (isinstance(left, Size | int) and isinstance(right, Size | int)):
            raise TypeError(f"a size is a whole number, and {left!r} {operator} {right!r} is none")
        return Size(f"({left} {operator} {right})")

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
