"""Checks for the kinds of field that events and commands share."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Meta

from .errors import Invalid
from .limits import MAX_ID_BYTES

T = TypeVar("T")


def word(given: str, words: Mapping[str, T], field: str) -> T:
    """A word from a fixed list, in any letter case."""
    try:
        return words[given.lower()]
    except KeyError:
        raise Invalid(f"{given[:40]!r} is not one of {', '.join(words)}", field) from None


def listed(words: Iterable[str]) -> Meta:
    """Documents a field that `word` checks, as the decoder would insist on one letter case."""
    return Meta(extra_json_schema={"enum": list(words)})


def identifier(given: str | int, field: str, max_bytes: int = MAX_ID_BYTES) -> str:
    text = str(given)
    if not 0 < len(text.encode()) <= max_bytes:
        raise Invalid(f"must be 1 to {max_bytes} bytes long", field)
    return text
