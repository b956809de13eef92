"""A `fieldMapping`, compiled to a flat list of pieces, so that its output can be cut off anywhere."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...schemas.errors import Invalid
from ...schemas.jsontext import as_text, dumps
from .expressions import Expression, ExpressionFailed


class _Slot(NamedTuple):
    expression: Expression
    inside_text: bool


class FieldMapping:
    def __init__(self, fields: dict[str, Any]) -> None:
        self._pieces = list(_compile(fields, "fieldMapping"))

    def render(self, row: dict[str, Any]) -> Iterator[bytes]:
        """One bundle's JSON, piece by piece."""
        for piece in self._pieces:
            if isinstance(piece, bytes):
                yield piece
                continue
            value = piece.expression(row)
            try:
                if not piece.inside_text:
                    yield dumps(value)
                elif value is not None:
                    yield dumps(as_text(value))[1:-1]
            except (TypeError, ValueError, RecursionError):
                field = piece.expression.field
                raise ExpressionFailed(f"{field}: the expression's value is not JSON") from None


def _compile(value: Any, field: str) -> Iterator[bytes | _Slot]:
    if isinstance(value, dict):
        yield b"{"
        for index, (name, item) in enumerate(value.items()):
            yield (b"," if index else b"") + dumps(name) + b":"
            yield from _compile(item, f"{field}.{name}")
        yield b"}"
    elif isinstance(value, list):
        yield b"["
        for index, item in enumerate(value):
            yield b"," if index else b""
            yield from _compile(item, f"{field}[{index}]")
        yield b"]"
    elif isinstance(value, str):
        parts = list(_split(value, field))
        if len(parts) == 1 and isinstance(parts[0], Expression):
            yield _Slot(parts[0], inside_text=False)
            return
        yield b'"'
        for part in parts:
            yield dumps(part)[1:-1] if isinstance(part, str) else _Slot(part, inside_text=True)
        yield b'"'
    else:
        yield dumps(value)


def _split(template: str, field: str) -> Iterator[str | Expression]:
    while template:
        text, opened, template = template.partition("{{")
        if text:
            yield text
        if opened:
            expression, template = _leading_expression(template, field)
            yield expression


def _leading_expression(text: str, field: str) -> tuple[Expression, str]:
    """An expression may hold `}}` itself, so it ends at the first that leaves it whole."""
    problems = []
    end = -1
    while (end := text.find("}}", end + 1)) >= 0:
        try:
            return Expression(text[:end], field), text[end + 2 :]
        except Invalid as problem:
            problems.append(problem)
    raise problems[0] if problems else Invalid("a {{ is never closed with }}", field)
