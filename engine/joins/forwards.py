"""The msgpack in a packed arrival (`packed.py`).

Field order is the format. A later release may add fields, with defaults, at the end.
"""

from msgspec import Struct, msgpack

from ...schemas.events import EventStatus, Terms
from ..nodes.inputs import InputKey
from ..records import Headers

# Topic, origin, offset, time, key, value, headers, and who set that time.
_Record = tuple[str, str, int, int, bytes | None, bytes | None, Headers, int | bool]


class Route(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """What an arrival has in common with many others."""

    topic: str
    origin: str
    node_id: str
    type: str | None
    name: str | None
    status: EventStatus
    version: int
    revision: int
    input: InputKey | None
    ordinal: int


class _Forward(Struct, array_like=True, tag_field="format", forbid_unknown_fields=True, gc=False):
    record: _Record
    node_id: str
    execution: str
    type: str | None
    name: str | None
    index: int | None
    status: EventStatus
    count: int | None
    # The payload's span in the record's value, so that it is not carried twice.
    start: int
    end: int


class Forward(_Forward, tag=2):
    """The rest is as `Arrival` has it."""

    version: int
    input: InputKey | None
    is_offer: bool
    definition: bytes | None
    ordinal: int
    revision: int
    terms: Terms | None = None
    # A payload that is no span of the value.
    picked: bytes | None = None
    has_siblings: bool = False
    # Of a record in a registry's wire format, so that its home needs no schema. The span is in this value.
    key_json: bytes | None = None
    value_json: bytes | None = None


class _Format1(_Forward, tag=1):
    read_as: tuple[InputKey, bytes] | None


encode_forward = msgpack.Encoder().encode
decode_route = msgpack.Decoder(Route).decode
decode_forward = msgpack.Decoder(Forward | _Format1).decode


def from_format_1(found: _Format1) -> Forward:
    key, definition = found.read_as or (None, None)
    shared = {name: getattr(found, name) for name in _Forward.__struct_fields__}
    return Forward(
        **shared, version=0, input=key, is_offer=False, definition=definition, ordinal=0, revision=0
    )
