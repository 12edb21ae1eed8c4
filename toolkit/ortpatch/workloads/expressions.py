"""Dimensions that are expressions of others, as torch and ORT's symbolic shape inference write them.

Both print sympy's forms, such as `2*s0`, `((t - 3)//2) + 1` and `floor(t/2 - 3/2) + 1`. The text is a
model's, so it is parsed and never run.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

_MAX_LENGTH = 300
_MAX_BITS = 128
_Number = Fraction | float | int


def _power(base: _Number, exponent: _Number) -> _Number:
    if abs(float(exponent)) > _MAX_BITS or (base < 0 and exponent % 1):
        raise OverflowError
    return base**exponent


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["floor", "FloorToInt"], math.floor),
    **dict.fromkeys(["ceiling", "ceil", "CeilToInt"], math.ceil),
    **dict.fromkeys(["TruncToInt", "TruncToFloat"], math.trunc),
    **dict.fromkeys(["Max", "max"], max),
    **dict.fromkeys(["Min", "min"], min),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    **dict.fromkeys(["PowByNatural", "FloatPow"], _power),
    "RoundToInt": round,
    "ToFloat": float,
    "Abs": abs,
}


@lru_cache(maxsize=1024)
def variables(text: str) -> tuple[str, ...]:
    """The names that `text` is an expression of. Empty if it is no expression, as a name by itself is not."""
    if len(text) > _MAX_LENGTH or not re.fullmatch(r"[\w +\-*/%(),.]+", text):
        return ()
    try:
        tree = _parsed(text)
        return () if isinstance(tree, ast.Name) else tuple(dict.fromkeys(_names(tree)))
    except (SyntaxError, MemoryError):  # The parser raises the second for brackets that nest too deep.
        return ()


def size(text: str, sizes: Mapping[str, int]) -> int | None:
    """The value of an expression, rounded down. None if it has none, or a part of it is beyond the limit."""
    try:
        return math.floor(_value(_parsed(text), sizes))
    except (ArithmeticError, TypeError):  # The second is for a function with too many or too few arguments.
        return None


def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def _names(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    _, operands = _operation(node)
    return [name for operand in operands for name in _names(operand)]


def _value(node: ast.expr, sizes: Mapping[str, int]) -> _Number:
    if isinstance(node, ast.Name):
        return Fraction(sizes[node.id])
    function, operands = _operation(node)
    result = function(*(_value(operand, sizes) for operand in operands))
    exact = Fraction(result)
    if max(abs(exact.numerator), exact.denominator).bit_length() > _MAX_BITS:
        raise OverflowError
    # sympy's t/3 is exact. A float stays one, so that it rounds as it does in the model.
    return result if isinstance(result, float) else exact


def _operation(node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
    match node:
        case ast.Constant(value=int() | float() as number):
            return lambda: number, []
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], [operand]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], [left, right]
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name], arguments
    raise SyntaxError
