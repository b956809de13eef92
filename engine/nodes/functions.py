"""JMESPath's functions, exact with decimals."""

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

from jmespath import functions

from ...schemas.jsontext import Number, as_text
from ...schemas.limits import MAX_DIGITS, MAX_RESULT_BYTES

_EXACT = Context(prec=2 * MAX_DIGITS, traps=[Inexact, InvalidOperation, Overflow])


class Outgrown(Exception):
    """The result would be past its size limit."""


def _exact(number: float) -> Decimal:
    return _EXACT.create_decimal(as_text(number))


def _total(numbers: Iterable[float]) -> Decimal:
    return reduce(_EXACT.add, map(_exact, numbers), Decimal(0))


def _number(value: Decimal) -> int | Number:
    return int(value) if value.as_tuple().exponent == 0 else Number(str(value))


class Functions(functions.Functions):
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
