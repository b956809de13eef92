"""A binding's path into `{key, value, headers}`, read as one kind of thing or another.

Each raises `Invalid` for a record that has something else there. Headers are text, so text of digits
counts as a number, and an integer as a name.
"""

import re
from typing import Any, Final, final

from ...schemas.errors import Invalid, TooLarge
from ...schemas.fields import branch_list, branch_name, identifier
from ...schemas.jsontext import dumps
from ...schemas.limits import MAX_EVENT_BYTES, MAX_NESTING
from ...schemas.outline import nests_too_deep
from ...schemas.times import parse_moment
from .budget import Budget, Outgrown
from .calls import kind_of
from .expressions import Expression, ExpressionFailed
from .skimming import fields_in

Document = dict[str, Any]

_DIGITS: Final = re.compile(r"[0-9]{1,20}")


@final
class Path:
    def __init__(self, text: str, field: str, *, is_name: bool = False) -> None:
        self._expression = Expression(text, field, is_name=is_name)
        self.shown = text.strip()[:200]
        self.field = field
        paths = self._expression.paths()
        self.fields_read = fields_in(paths)
        # With `@` or `*`, it looks at the whole record without naming a part.
        starts = {path[:1] for path in paths}
        self.parts_read = [part for part in ("key", "value") if starts & {(), (part,)}]

    def execution(self, record: Document, budget: Budget) -> str:
        return identifier(self._nameable(self._find(record, budget)), self.field)

    def name(self, record: Document, budget: Budget) -> str:
        return branch_name(self._nameable(self._find(record, budget)), self.field)

    def names(self, record: Document, budget: Budget) -> list[str] | None:
        if (found := self._find(record, budget)) is None:
            return None
        if not isinstance(found, list):
            raise self._misfit(kind_of(found), "a list of names")
        if not found:
            # A misspelt name after `[]` gives one too, and its join would merge at once.
            raise self._misfit("an empty list", "at least one name")
        for item in found:
            if type(item) not in (str, int):
                raise self._misfit(f"a list with {kind_of(item)}", "only text and whole numbers")
        return branch_list(found, self.field)

    def number(self, record: Document, budget: Budget, least: int, most: int) -> int | None:
        if (found := self._find(record, budget)) is None:
            return None
        if isinstance(found, str) and _DIGITS.fullmatch(found):
            found = int(found)
        if type(found) is not int:
            kind = kind_of(found)
        elif not least <= found <= most:
            kind = "a smaller one" if found < least else "a larger one"
        else:
            return found
        raise self._misfit(kind, f"a whole number from {least:,} to {most:,}")

    def time(self, record: Document, budget: Budget) -> int | None:
        found = self._find(record, budget)
        return None if found is None else parse_moment(found, self.field)

    def text(self, record: Document, budget: Budget) -> str:
        """A string as it is, and any other value as JSON."""
        found = self._find(record, budget)
        return found if isinstance(found, str) else self._encode(found, budget).decode()

    def payload(self, record: Document, budget: Budget) -> bytes:
        found = self._find(record, budget)
        # A part of the record takes no longer to write than it took to read.
        text = self._encode(found, budget) if budget.has_built else dumps(found)
        if len(text) > MAX_EVENT_BYTES:
            raise TooLarge(f"its value is larger than {MAX_EVENT_BYTES:,} bytes", self.field)
        if nests_too_deep(text, MAX_NESTING):
            raise Invalid(f"its value is nested more than {MAX_NESTING} deep", self.field)
        return text

    def required(self, found: int | None, wanted: str) -> int:
        if found is None:
            raise self._misfit(kind_of(None), wanted)
        return found

    def _find(self, record: Document, budget: Budget) -> Any:
        try:
            return self._expression.value(record, budget)
        except (ExpressionFailed, Outgrown) as error:
            raise self._failure(error) from None

    def _encode(self, found: Any, budget: Budget) -> bytes:
        try:
            return self._expression.encode(found, budget)
        except (ExpressionFailed, Outgrown) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Invalid:
        if isinstance(error, Outgrown):
            return Invalid("the expression's value is too large", self.field)
        return Invalid(f"{error}, in {self.shown}")

    def _nameable(self, found: Any) -> str | int:
        if type(found) is str or type(found) is int:
            return found
        raise self._misfit(kind_of(found), "text or a whole number")

    def _misfit(self, kind: str, wanted: str) -> Invalid:
        return Invalid(f"needs {wanted} at {self.shown}, but the record has {kind}", self.field)
