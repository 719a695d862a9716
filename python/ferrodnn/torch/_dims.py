"""Sizes that a translation leaves open, and what it assumes about them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

from .._size import Size

Sizes = Sequence[int]
EXTREMES = Min, Max, sympy.Min, sympy.Max
SIGNS = {sympy.Add: "+", sympy.Mul: "*", FloorDiv: "//", Mod: "%", PythonMod: "%", sympy.Mod: "%"}


class Assumptions:
    """The sizes that a graph is being translated for, and the conditions under which the result serves others."""

    def __init__(self, values: Mapping[sympy.Symbol, int]) -> None:
        self._values = {symbol: sympy.Integer(value) for symbol, value in values.items()}
        self.names, self.sizes = [str(symbol) for symbol in values], tuple(values.values())
        self._conditions: dict[str, None] = {}
        self._test: Callable[[Sizes], Any] | None = None
        self._numbers: dict[Any, Any] = {}

    def number(self, formula: Any) -> Any:
        """A `Dim`, or an `int` if the formula has no sizes or is none that a graph can hold."""
        if formula not in self._numbers:
            plain = sympy.expand(formula.replace(lambda it: isinstance(it, EXTREMES), self._winner))
            value, symbols = int(plain.xreplace(self._values)), plain.free_symbols
            typical = {str(symbol): int(self._values[symbol]) for symbol in symbols}
            text = _text(plain)
            self._numbers[formula] = Dim(text, typical, plain, value, self) if text and symbols else value
            for name in () if text else typical:
                self.assume(name, "==", typical[name])
        return self._numbers[formula]

    def _winner(self, extreme: Any) -> Any:
        """A graph binds new sizes fastest if its formulas are polynomials, and the winner seldom changes."""
        pick: Any = min if isinstance(extreme, Min | sympy.Min) else max
        return _expression(pick(self.number(each) for each in extreme.args))

    def assume(self, left: object, relation: str, right: object) -> None:
        if str(left) != str(right) and (condition := f"{left} {relation} {right}") not in self._conditions:
            self._conditions[condition], self._test = None, None

    def hold_for(self, sizes: Sizes) -> bool:
        self._test = test = self._test or self._compiled(" and ".join([*self._conditions, "True"]))
        return bool(test(sizes))

    def function_of(self, numbers: Any) -> Callable[[Sizes], Any]:
        """What gives a number, or nested tuples of numbers, for any sizes."""

        def text(part: Any) -> str:
            return f"({''.join(f'{text(it)},' for it in part)})" if isinstance(part, Iterable) else str(part)

        return self._compiled(text(numbers))

    def _compiled(self, formula: str) -> Callable[[Sizes], Any]:
        # The text is made of PyTorch's own symbols and of integers.
        function = eval(f"lambda {', '.join(self.names)}: {formula}")

        def evaluate(sizes: Sizes) -> Any:
            return function(*sizes)

        return evaluate


@cache
def _text(formula: Any) -> str | None:
    """The formula as a graph and Python both read it, if it can be written so."""
    if formula.is_Integer or formula.is_Symbol:
        return str(formula)
    parts: list[Any] = [_text(part) for part in formula.args]
    if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
        parts, sign = parts[:1] * int(formula.exp), "*"
    else:
        sign = next((sign for kind, sign in SIGNS.items() if isinstance(formula, kind)), "")
    return f"({f' {sign} '.join(parts)})" if sign and None not in parts else None


def _arithmetic(function: Callable[[Any, Any], Any], on_formulas: Any = None, is_reflected: bool = False) -> Any:
    def method(self: Dim, other: Any) -> Any:
        order = slice(None, None, -1 if is_reflected else 1)
        if isinstance(other, float):
            return function(*[int(self), other][order])
        if not isinstance(other, Dim | int):
            return NotImplemented
        return self._assumptions.number((on_formulas or function)(*(self._expression, _expression(other))[order]))

    return method


def _comparison(function: Callable[[Any, Any], bool], relation: str, opposite: str) -> Any:
    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, Dim | int | float):
            return NotImplemented
        answer = function(self.value, value_of(other))
        if isinstance(other, Dim) or math.isfinite(other):
            self._assumptions.assume(self, relation if answer else opposite, other)
        return answer

    return method


class Dim(Size):
    """A size that behaves as its present value does, and notes what was asked of it."""

    __slots__ = ("_assumptions", "_expression", "value")

    def __init__(
        self, text: str, typical: Mapping[str, int], expression: Any, value: int, assumptions: Assumptions
    ) -> None:
        self._formula, self._typical = text, typical
        self._expression, self.value, self._assumptions = expression, value, assumptions

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, is_reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, is_reflected=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, is_reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv, FloorDiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, FloorDiv, is_reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod, PythonMod), _arithmetic(operator.mod, PythonMod, is_reflected=True)
    __lt__, __ge__ = _comparison(operator.lt, "<", ">="), _comparison(operator.ge, ">=", "<")
    __gt__, __le__ = _comparison(operator.gt, ">", "<="), _comparison(operator.le, "<=", ">")

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __eq__(self, other: object) -> bool:
        """Sizes that differ now are taken to differ, which assumes nothing: equality only ever opens a shortcut."""
        if not isinstance(other, Dim | int | float) or self.value != value_of(other):
            return False
        self._assumptions.assume(self, "==", other)
        return True

    def __hash__(self) -> int:
        return hash(self._expression)

    def __bool__(self) -> bool:
        return bool(self > 0 or self < 0)

    def __index__(self) -> int:
        self._assumptions.assume(self, "==", self.value)
        return self.value

    def __truediv__(self, other: float) -> float:
        return int(self) / float(other)

    def __rtruediv__(self, other: float) -> float:
        return other / int(self)


def value_of(number: Any) -> Any:
    """The present value, about which nothing is assumed. It is for choices that are right either way."""
    return number.value if isinstance(number, Dim) else number


def _expression(number: Dim | float) -> Any:
    return number._expression if isinstance(number, Dim) else sympy.Integer(int(number))
