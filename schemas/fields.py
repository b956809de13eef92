"""Checks for the kinds of field that events and commands share."""

from collections.abc import Mapping
from typing import TypeVar

from .errors import Invalid
from .limits import MAX_ID_BYTES

T = TypeVar("T")


def word(given: str, words: Mapping[str, T], field: str) -> T:
    """A word from a fixed list, in any letter case."""
    try:
        return words[given.lower()]
    except KeyError:
        raise Invalid(f"{given[:40]!r} is not one of {', '.join(words)}", field) from None


def identifier(given: str | int, field: str) -> str:
    text = str(given)
    if not 0 < len(text.encode()) <= MAX_ID_BYTES:
        raise Invalid(f"must be 1 to {MAX_ID_BYTES} bytes long", field)
    return text
