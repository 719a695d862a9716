"""Sizes that a translation leaves open, and what it assumes about them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

from .._size import Size


class Assumptions:
    """The sizes that a graph is being translated for, and the conditions under which the result serves others."""

    def __init__(self, values: Mapping[sympy.Symbol, int]) -> None:
        self.values = values
        self._conditions: dict[Any, None] = {}
        self._test: Callable[..., Any] | None = None
        self._numbers: dict[Any, Any] = {}

    def number(self, formula: Any) -> Any:
        """An `int` if the formula has no sizes or is none that a graph can hold, and otherwise a `Dim`."""
        if formula not in self._numbers:
            value, plain = int(formula.xreplace(self.values)), sympy.expand(formula)
            text = _text(plain) if plain.free_symbols else None
            if text is None:
                self.assume(sympy.Eq(plain, value))
            self._numbers[formula] = value if text is None else Dim(text, plain, value, self)
        return self._numbers[formula]

    def assume(self, condition: Any) -> None:
        if condition is not sympy.true and condition not in self._conditions:
            self._conditions[condition], self._test = None, None

    def hold_for(self, values: Sequence[int]) -> bool:
        if self._test is None:
            functions = {"FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv, "PythonMod": operator.mod}
            self._test = _compiled(list(self.values), list(self._conditions), functions)
        return bool(self._test(values))


def _compiled(symbols: list[Any], conditions: list[Any], functions: dict[str, Any]) -> Callable[..., Any]:
    sides = [(it.lhs, it.rhs) if it is not sympy.false else None for it in conditions]
    texts = [side and (_text(side[0]), _text(side[1])) for side in sides]
    if any(text is None or None in text for text in texts):
        return lambda values: all(it.xreplace(dict(zip(symbols, map(sympy.Integer, values)))) for it in conditions)
    tests = " and ".join(f"{text[0]} {it.rel_op} {text[1]}" for it, text in zip(conditions, texts) if text)
    test = eval(f"lambda {', '.join(map(str, symbols))}: {tests or True}")
    return lambda values: test(*values)


@cache
def _text(formula: Any) -> str | None:
    """The formula as a graph and Python both read it, if it can be written so."""
    if formula.is_Integer or formula.is_Symbol:
        return str(formula)
    parts: list[Any] = [_text(part) for part in formula.args]
    if None in parts or not parts:
        return None
    if formula.is_Pow:
        return f"({' * '.join([parts[0]] * int(formula.exp))})" if formula.exp.is_Integer and formula.exp > 0 else None
    for kinds, sign in [(sympy.Add, "+"), (sympy.Mul, "*"), (FloorDiv, "//"), ((Mod, PythonMod, sympy.Mod), "%")]:
        if isinstance(formula, kinds):
            return f"({f' {sign} '.join(parts)})"
    for kinds, name in [((Min, sympy.Min), "min"), ((Max, sympy.Max), "max")]:
        if isinstance(formula, kinds):
            return reduce(lambda left, right: f"{name}({left}, {right})", parts)
    return None


def _arithmetic(function: Callable[[Any, Any], Any], on_formulas: Any = None, is_reflected: bool = False) -> Any:
    def method(self: Dim, other: Any) -> Any:
        order = slice(None, None, -1 if is_reflected else 1)
        if isinstance(other, float):
            return function(*(int(self), other)[order])
        if not isinstance(other, Dim | int):
            return NotImplemented
        return self._assumptions.number((on_formulas or function)(*(self._expression, _expression(other))[order]))

    return method


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, Dim | int | float):
            return NotImplemented
        answer, condition = function(self.value, value_of(other)), function(self._expression, _expression(other))
        self._assumptions.assume(condition if answer else ~condition)
        return answer

    return method


class Dim(Size):
    """A size that behaves as its present value does, and notes what was asked of it."""

    __slots__ = ("_assumptions", "_expression", "value")

    def __init__(self, text: str, expression: Any, value: int, assumptions: Assumptions) -> None:
        super().__init__(text)
        self._expression, self.value, self._assumptions = expression, value, assumptions

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, is_reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, is_reflected=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, is_reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv, FloorDiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, FloorDiv, is_reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod, PythonMod), _arithmetic(operator.mod, PythonMod, is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, [operator.lt, operator.le, operator.gt, operator.ge])

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __eq__(self, other: object) -> bool:
        """Sizes that differ now are taken to differ, which assumes nothing: equality only ever opens a shortcut."""
        if not isinstance(other, Dim | int | float) or self.value != value_of(other):
            return False
        self._assumptions.assume(sympy.Eq(self._expression, _expression(other)))
        return True

    def __hash__(self) -> int:
        return hash(self._expression)

    def __bool__(self) -> bool:
        return bool(self > 0 or self < 0)

    def __index__(self) -> int:
        self._assumptions.assume(sympy.Eq(self._expression, self.value))
        return self.value

    def __truediv__(self, other: float) -> float:
        return int(self) / float(other)

    def __rtruediv__(self, other: float) -> float:
        return other / int(self)


def value_of(number: Any) -> Any:
    """The present value, about which nothing is assumed. It is for choices that are right either way."""
    return number.value if isinstance(number, Dim) else number


def _expression(number: Dim | float) -> Any:
    return number._expression if isinstance(number, Dim) else sympy.sympify(int(number) if number is True else number)
