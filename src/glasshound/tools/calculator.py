"""The `calculator` tool: arithmetic over an allowlist of syntax, with no `eval`."""

import ast
import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.tools.base import tool
from glasshound.tools.context import ToolContext

MAX_DIGITS = 2000
MAX_CHARACTERS = 1000
_TOO_BIG = 10**MAX_DIGITS


def _require_digits(logarithm: float) -> None:
    if logarithm > MAX_DIGITS:
        raise OverflowError


def _power(base: float, exponent: float) -> float:
    if abs(base) > 1 and exponent > 0:
        _require_digits(exponent * math.log10(abs(base)))
    return base**exponent if isinstance(base, int) and isinstance(exponent, int) else math.pow(base, exponent)


def _perm(n: int, k: int) -> int:
    if 0 < k <= n:
        _require_digits(k * (math.log10(n) - math.log10(math.e)))  # perm(n, k) is at least (n / e) ** k
    return math.perm(n, k)


def _comb(n: int, k: int) -> int:
    if (fewer := min(k, n - k)) > 0:
        _require_digits(fewer * (math.log10(n) - math.log10(fewer)))  # comb(n, k) is at least (n / k) ** k
    return math.comb(n, k)


def _lcm(*numbers: int) -> int:
    multiple = 1
    for number in numbers:
        multiple = math.lcm(multiple, number)
        _require_digits(math.log10(multiple or 1))
    return multiple


def _round(number: float, places: int = 0) -> float:
    _require_digits(abs(places))
    return round(number, places)


_SIGNS = str.maketrans({"^": "**", "π": "pi", **dict(zip("×·÷−", "**/-", strict=True))})
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FROM_MATH = "sqrt cbrt exp log log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh hypot degrees radians"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in (*_FROM_MATH.split(), "floor", "ceil", "gcd")},
    **{function.__name__.lstrip("_"): function for function in (abs, min, max, _round, _perm, _comb, _lcm)},
    "factorial": lambda n: _perm(n, n),
    "ln": math.log,
    "pow": _power,
}


@tool("none")
def calculator(ctx: ToolContext, expression: str) -> str:
    """Calculate an arithmetic expression, such as 2 * (3 + 4)."""
    if len(expression) > MAX_CHARACTERS:
        raise GlasshoundError("tools.long_expression", limit=MAX_CHARACTERS)
    expression = " ".join(expression.split()).rstrip("= ")
    powers = re.sub("⁻?[⁰¹²³⁴-⁹]+", r"^\g<0>", expression)  # first, or NFKC would make 2³ into 23
    python = unicodedata.normalize("NFKC", powers).translate(_SIGNS).lower().replace("math.", "")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(python, mode="eval")
        value = _value(tree.body)
    except OverflowError as error:
        raise GlasshoundError("tools.big_number", limit=MAX_DIGITS) from error
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise GlasshoundError("tools.not_arithmetic", names=", ".join([*_FUNCTIONS, *_CONSTANTS])) from error
    except (ZeroDivisionError, ValueError, TypeError) as error:
        raise GlasshoundError("tools.no_value", cause=error) from error
    return f"{expression} = {value if isinstance(value, int) else format(value, '.15g')}"


def _value(node: ast.expr) -> float:
    value: float
    match node:
        case ast.Constant(int(number) | float(number)):
            value = number
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise SyntaxError
    if not abs(value) < _TOO_BIG:
        raise OverflowError
    return value
