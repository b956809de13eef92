"""Cursors: how far a list or a stream has been read, as text that is safe in a URL or a header."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import TypeVar

from msgspec import msgpack

from ..schemas.errors import Invalid

T = TypeVar("T")


def write_cursor(reached: object) -> str:
    return urlsafe_b64encode(msgpack.encode(reached)).decode().rstrip("=")


def read_cursor(text: str, shape: type[T], field: str = "cursor") -> T:
    try:
        return msgpack.decode(urlsafe_b64decode(text + "=="), type=shape)
    except ValueError:
        raise Invalid("is not one that fanin gave out for this", field) from None


def beyond_the_end(field: str) -> Invalid:
    return Invalid("is past the end of what this store holds, so it is from another", field)
