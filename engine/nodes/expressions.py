"""JMESPath, checked when a node is written."""

from typing import Any, Final, final

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import Options, TreeInterpreter

from ...schemas.errors import Invalid
from .functions import Functions

_TAKE_A_REFERENCE: Final = ("map", "max_by", "min_by", "sort_by")
_INTERPRETER: Final = TreeInterpreter(Options(custom_functions=Functions()))


class ExpressionFailed(Exception):
    """An expression does not fit the data. The message holds none of the data."""


@final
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
        table: Any = Functions.FUNCTION_TABLE
        if name not in table:
            raise Invalid(f"JMESPath has no function {name}()", field)
        wanted = table[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise Invalid(f"{name}() takes {len(wanted)} argument(s), not {given}", field)
    takes_reference = tree["type"] == "function_expression" and tree["value"] in _TAKE_A_REFERENCE
    for child in tree["children"]:
        is_argument = takes_reference and child["type"] == "expref"
        _check_calls(child["children"][0] if is_argument else child, field)
