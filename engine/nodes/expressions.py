"""JMESPath, checked when a node is written and exact with decimals."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import (
    ROUND_CEILING,
    ROUND_FLOOR,
    Context,
    Decimal,
    Inexact,
    InvalidOperation,
    Overflow,
)
from functools import reduce
from typing import Any

import jmespath
from jmespath import functions
from jmespath.exceptions import JMESPathError
from jmespath.visitor import Options, TreeInterpreter

from ...schemas.errors import Invalid
from ...schemas.jsontext import Number, as_text
from ...schemas.limits import MAX_DIGITS, MAX_RESULT_BYTES

_EXACT = Context(prec=2 * MAX_DIGITS, traps=[Inexact, InvalidOperation, Overflow])
_TAKE_A_REFERENCE = ("map", "max_by", "min_by", "sort_by")


class ExpressionFailed(Exception):
    """An expression does not fit the data. The message holds none of the data."""


class Outgrown(Exception):
    """The result would be past its size limit."""


def _exact(number: float) -> Decimal:
    return _EXACT.create_decimal(as_text(number))


def _total(numbers: Iterable[float]) -> Decimal:
    return reduce(_EXACT.add, map(_exact, numbers), Decimal(0))


def _number(value: Decimal) -> int | Number:
    return int(value) if value.as_tuple().exponent == 0 else Number(str(value))


class _Functions(functions.Functions):
    """JMESPath's own go through floats, which lose digits."""

    @functions.signature({"types": ["array-number"]})
    def _func_sum(self, numbers: list[float]) -> int | Number:
        return _number(_total(numbers))

    @functions.signature({"types": ["array-number"]})
    def _func_avg(self, numbers: list[float]) -> int | Number | None:
        return _number(Context(prec=17).divide(_total(numbers), len(numbers))) if numbers else None

    @functions.signature({"types": ["number"]})
    def _func_abs(self, number: float) -> int | Number:
        return _number(_exact(number).copy_abs())

    @functions.signature({"types": ["number"]})
    def _func_ceil(self, number: float) -> int | Number:
        return _number(_exact(number).to_integral_value(ROUND_CEILING))

    @functions.signature({"types": ["number"]})
    def _func_floor(self, number: float) -> int | Number:
        return _number(_exact(number).to_integral_value(ROUND_FLOOR))

    @functions.signature({"types": []})
    def _func_to_number(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value if isinstance(value, int | float) and not isinstance(value, bool) else None
        with suppress(ArithmeticError):
            if (number := _EXACT.create_decimal(value.strip())).is_finite():
                return _number(number)
        return None

    @functions.signature({"types": []})
    def _func_to_string(self, value: object) -> str:
        return as_text(value)

    @functions.signature({"types": ["string"]}, {"types": ["array-string"]})
    def _func_join(self, separator: str, texts: list[str]) -> str:
        # The one function with which a small payload can multiply itself.
        if len(separator) * (len(texts) - 1) > MAX_RESULT_BYTES:
            raise Outgrown
        return separator.join(texts)


_INTERPRETER = TreeInterpreter(Options(custom_functions=_Functions()))


class Expression:
    def __init__(self, text: str, field: str) -> None:
        self.field = field
        try:
            self._tree: Any = jmespath.compile(text.strip()).parsed
            _check_calls(self._tree, field)
        except (JMESPathError, RecursionError) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            odd = "-" in text or text.strip()[:1].isdigit()
            hint = '; a name such as "pay-service" or "0" needs its quotes' if odd else ""
            raise Invalid(f"{text.strip()!r} is not JMESPath ({cause}){hint}", field) from None
        parts = self._tree["children"] if self._tree["type"] == "subexpression" else [self._tree]
        # Most expressions are plain paths, and walking one is twenty times as fast.
        plain = all(part["type"] == "field" for part in parts)
        self.path: list[str] | None = [part["value"] for part in parts] if plain else None

    def __call__(self, data: Any) -> Any:
        if self.path is not None:
            for name in self.path:
                data = data.get(name) if isinstance(data, dict) else None
            return data
        try:
            return _INTERPRETER.visit(self._tree, data)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            function = getattr(error, "function_name", None)
            cause = f"{function}() got a value of the wrong type" if function else "it does not fit"
            raise ExpressionFailed(f"{self.field}: the expression failed: {cause}") from None


def _check_calls(tree: Any, field: str) -> None:
    """JMESPath itself finds a wrong call only when the data reaches it."""
    if not isinstance(tree, dict):
        return
    if tree["type"] == "expref":
        raise Invalid(f"& is only for an argument of {', '.join(_TAKE_A_REFERENCE)}", field)
    if tree["type"] == "function_expression":
        name, given = tree["value"], len(tree["children"])
        table: Any = _Functions.FUNCTION_TABLE
        if name not in table:
            raise Invalid(f"JMESPath has no function {name}()", field)
        wanted = table[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise Invalid(f"{name}() takes {len(wanted)} argument(s), not {given}", field)
    takes_reference = tree["type"] == "function_expression" and tree["value"] in _TAKE_A_REFERENCE
    for child in tree["children"]:
        is_argument = takes_reference and child["type"] == "expref"
        _check_calls(child["children"][0] if is_argument else child, field)
