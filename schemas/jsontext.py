"""JSON as text: the checks that `msgspec.Raw` leaves out, and numbers that keep their digits."""

import re
from codecs import BOM_UTF8
from decimal import Decimal
from itertools import accumulate
from typing import Any, Self, TypeVar

import msgspec

from .errors import Invalid, TooLarge
from .limits import MAX_EVENT_BYTES, MAX_NESTING

T = TypeVar("T")

NULL = msgspec.Raw(b"null")

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.S)
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.I)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Number(float):
    """A fraction that is written back as it was read: 19.90 stays 19.90."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


# JMESPath tells a value's type by the name of its class.
Number.__name__ = "float"


def _digits(value: object) -> msgspec.Raw:
    if isinstance(value, Number):
        return msgspec.Raw(value.text)
    raise TypeError(f"{type(value).__name__} is not JSON")


dumps = msgspec.json.Encoder(enc_hook=_digits, decimal_format="number").encode
ANY_VALUE: msgspec.json.Decoder[Any] = msgspec.json.Decoder(float_hook=Number)
RAW_VALUE = msgspec.json.Decoder(msgspec.Raw)
_BATCH = msgspec.json.Decoder(list[msgspec.Raw])
loads = ANY_VALUE.decode
# For programs: fractions are `Decimal`s, so that arithmetic on them is exact.
decode_value = msgspec.json.Decoder(float_hook=Decimal).decode


def parse(text: bytes, decoder: msgspec.json.Decoder[T], max_bytes: int = MAX_EVENT_BYTES) -> T:
    """Decode JSON that came from outside, or raise `Invalid`."""
    if len(text) > 2 * MAX_NESTING:
        if len(text) > max_bytes:
            raise TooLarge(f"larger than the limit of {max_bytes:,} bytes")
        if _nests_too_deep(text, MAX_NESTING):
            raise Invalid(f"nested more than {MAX_NESTING} deep")
    if not text.isascii():
        text = text.removeprefix(BOM_UTF8)
        try:
            text.decode()
        except UnicodeDecodeError as error:
            raise Invalid(f"not UTF-8 at byte {error.start}") from None
    try:
        return decoder.decode(text)
    except msgspec.DecodeError as error:
        if any(escape[1] for escape in _ESCAPE.finditer(text)):
            raise Invalid(
                "a string has half of a surrogate pair, as when an emoji is cut in two"
            ) from None
        raise (Invalid.from_decoder(error) if text else Invalid("empty, not JSON")) from None


def split_batch(text: bytes) -> list[bytes] | None:
    """The items of an array, each still to be checked; None if the text is no array."""
    text = text.removeprefix(BOM_UTF8).lstrip()
    if not text.startswith(b"["):
        return None
    try:
        return [bytes(item) for item in _BATCH.decode(text)]
    except RecursionError:
        raise Invalid(f"nested more than {MAX_NESTING} deep") from None
    except msgspec.DecodeError as error:
        raise Invalid.from_decoder(error) from None


def _nests_too_deep(text: bytes, limit: int) -> bool:
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    brackets = _STRING.sub(b"", text).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return max(depths, default=0) > limit


def one_line(text: bytes) -> bytes:
    """The same JSON with no line break. In valid JSON, these are only ever white space."""
    return text.replace(b"\n", b" ").replace(b"\r", b" ")


def json_or_text(value: bytes | None) -> msgspec.Raw:
    """Any record's value as JSON: itself if it is, and otherwise a string."""
    if value is None:
        return NULL
    try:
        value.decode()
        if not _nests_too_deep(value, 2 * MAX_NESTING):
            return RAW_VALUE.decode(value)
    except ValueError:
        pass
    return msgspec.Raw(dumps(value.decode(errors="replace")))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()
