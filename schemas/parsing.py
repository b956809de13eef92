"""JSON that came from outside, with the checks that `msgspec.Raw` leaves out."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Final, TypeVar

import msgspec

from .errors import Invalid, TooLarge
from .events import EVENT_TYPES, STATUSES, Event
from .fields import identifier, word
from .limits import MAX_EVENT_BYTES, MAX_ID_BYTES, MAX_NESTING

T = TypeVar("T")

_STRING: Final = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.S)
_ESCAPE: Final = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.I)
_NOT_BRACKETS: Final = bytes(set(range(256)) - set(b"[]{}"))
_SURELY_SHORT: Final = MAX_ID_BYTES // 4  # characters, of up to four bytes each
_EVENT: Final = msgspec.json.Decoder(Event)
_BATCH: Final = msgspec.json.Decoder(list[msgspec.Raw])


def parse(text: bytes, decoder: msgspec.json.Decoder[T], max_bytes: int = MAX_EVENT_BYTES) -> T:
    """Decode JSON that came from outside, or raise `Invalid`."""
    if len(text) > 2 * MAX_NESTING:
        if len(text) > max_bytes:
            raise TooLarge(f"larger than the limit of {max_bytes:,} bytes")
        if nests_too_deep(text, MAX_NESTING):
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


def without_padding(text: bytes) -> bytes:
    """The JSON value itself, of a text that `parse` has accepted."""
    return text.removeprefix(BOM_UTF8).strip()


def parse_event(text: bytes) -> Event:
    """A valid event, with its id as text and its words filled in and in lower case."""
    event = parse(text, _EVENT)
    execution = event.execution_id
    if not isinstance(execution, str) or len(execution) > _SURELY_SHORT:
        event.execution_id = identifier(execution, "executionId")
    kind, status = event.type, event.status
    event.type = "branch" if kind is None else word(kind, EVENT_TYPES, "type")
    event.status = "success" if status is None else word(status, STATUSES, "status")
    if event.node_id is None and event.branch_index is None and event.type == "branch":
        raise Invalid("a branch event needs a nodeId or a branchIndex", "nodeId")
    return event


def parse_each(texts: Sequence[bytes], read: Callable[[bytes], T]) -> list[tuple[T, bytes]]:
    """Where there are several, an error's field starts with the number of the one that has it."""
    parsed = []
    for number, text in enumerate(texts):
        try:
            parsed.append((read(text), text))
        except Invalid as problem:
            raise problem if len(texts) == 1 else problem.at(number) from None
    return parsed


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


def nests_too_deep(text: bytes, limit: int) -> bool:
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    brackets = _STRING.sub(b"", text).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return max(depths, default=0) > limit
