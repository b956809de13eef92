"""A Kafka record in a form that can stand in JSON."""

import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any, Literal, Self

from msgspec import UNSET, Raw, Struct, UnsetType

from .jsontext import decode_value, dumps, json_or_text
from .times import format_time

BASE64 = "base64"
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")


class RecordView(Struct, omit_defaults=True):
    """A `value` that is not JSON is given as text, and bytes that are not text as `base64:…`.

    `forms` has an entry for `key`, `value` or `headers.NAME` if that is in base64 or has been decoded.
    """

    topic: str
    key: str | None
    headers: dict[str, str | None]
    value: Raw
    forms: dict[str, str] = {}

    @classmethod
    def of(
        cls,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Iterable[tuple[str, bytes | None]],
    ) -> Self:
        forms: dict[str, str] = {}

        def text(part: str, data: bytes | None) -> str | None:
            if data is None or _is_text(data):
                return None if data is None else data.decode(errors="replace")
            forms[part] = BASE64
            return in_base64(data)

        named = {name: text(f"headers.{name}", data) for name, data in dict(headers).items()}
        is_plain = value is None or _is_text(value)
        shown = json_or_text(value) if is_plain else Raw(dumps(text("value", value)))
        return cls(topic, text("key", key), named, shown, forms)

    def decoded(self) -> Any:
        """The value, with fractions as `Decimal`s."""
        return decode_value(self.value)


class Rejection(Struct, rename="camel"):
    """A discard or a dead letter, with its `fanin.*` headers spelt out."""

    at: str
    reason: str | None
    message: str | None
    source: str | None
    merge_node_id: str | None
    execution_id: str | None
    node_id: str | None
    record: RecordView
    # Its place in its topic, by which it can be picked to be sent again.
    id: str = ""

    @classmethod
    def of(cls, at_ms: int, record: RecordView, place: str = "") -> Self:
        names = ("reason", "message", "source", "mergeNodeId", "executionId", "nodeId")
        reason, message, source, *ids = (record.headers.get(f"fanin.{name}") for name in names)
        return cls(
            format_time(at_ms), reason, message, source, ids[0], ids[1], ids[2], record, place
        )


class RejectionPage(Struct):
    """Newest first. A page may be short, or empty, and still have a `next`."""

    items: list[Rejection]
    next: str | None


class Fate(Struct):
    """What has become of one event. One that is `queued` waits for its turn, or is held."""

    state: Literal["unread", "queued", "used", "rejected"]
    rejection: Rejection | UnsetType = UNSET


def in_base64(data: bytes) -> str:
    return f"{BASE64}:{b64encode(data).decode()}"


def _is_text(data: bytes) -> bool:
    """The wire format and Java's numbers start with a zero, and are UTF-8 only by chance."""
    try:
        return not data.decode().startswith("\0")
    except UnicodeDecodeError:
        # Text in another encoding is easier to mend with a few characters replaced.
        return _CONTROL.search(data) is None
