"""A Kafka record in a form that can stand in JSON."""

from collections.abc import Iterable
from typing import Any, Self

from msgspec import Struct

from .jsontext import json_or_text


class RecordView(Struct):
    """A `value` that is not JSON is given as text."""

    topic: str
    key: str | None
    headers: dict[str, str | None]
    value: Any

    @classmethod
    def of(
        cls,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Iterable[tuple[str, bytes | None]],
    ) -> Self:
        return cls(topic, _text(key), {n: _text(v) for n, v in headers}, json_or_text(value))


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="replace")
