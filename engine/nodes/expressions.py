"""JMESPath, checked when a node is written and exact with decimals."""

from collections.abc import Iterable
from decimal import Context, Decimal
from functools import reduce
from typing import Any

import jmespath
from jmespath import functions
from jmespath.exceptions import JMESPathError
from jmespath.visitor import Options, TreeInterpreter

from ...schemas.errors import Invalid
from ...schemas.jsontext import Number, as_text
from ...schemas.limits import MAX_DIGITS

_EXACT = Context(prec=2 * MAX_DIGITS)


class ExpressionFailed(Exception):
    """An expression does not fit the data. The message holds none of the data."""


def _total(numbers: Iterable[float]) -> Decimal:
    return reduce(_EXACT.add, (Decimal(as_text(number)) for number in numbers), Decimal(0))


def _number(value: Decimal) -> int | Number:
    return int(value) if value.as_tuple().exponent == 0 else Number(str(value))


class _Functions(functions.Functions):
    @functions.signature({"types": ["array-number"]})
    def _func_sum(self, numbers: list[float]) -> int | Number:
        return _number(_total(numbers))

    @functions.signature({"types": ["array-number"]})
    def _func_avg(self, numbers: list[float]) -> int | Number | None:
        return _number(Context(prec=17).divide(_total(numbers), len(numbers))) if numbers else None

    @functions.signature({"types": []})
    def _func_to_string(self, value: object) -> str:
        return as_text(value)


_INTERPRETER = TreeInterpreter(Options(custom_functions=_Functions()))


class Expression:
    def __init__(self, text: str, field: str) -> None:
        self.field = field
        try:
            self._tree: Any = jmespath.compile(text.strip()).parsed
            _check_calls(self._tree, field)
        except (JMESPathError, RecursionError) as error:
            cause = str(error).splitlines()[0].rstrip(":")
            hint = '; a name with a hyphen needs quotes, as in "pay-service"' if "-" in text else ""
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
    if tree["type"] == "function_expression":
        name, given = tree["value"], len(tree["children"])
        table: Any = _Functions.FUNCTION_TABLE
        if name not in table:
            raise Invalid(f"JMESPath has no function {name}()", field)
        wanted = table[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise Invalid(f"{name}() takes {len(wanted)} argument(s), not {given}", field)
    for child in tree["children"]:
        _check_calls(child, field)
