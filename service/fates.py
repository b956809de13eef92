"""An event's receipt, by which any process can find out what became of the event.

The rules note nothing of an event that they use. So an event has been used if it has been taken, and
has no rejection. That is found by its `fanin.source`, which even an event that a join gives back has.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..engine.records import Headers
from ..schemas.errors import NotFound

# How far an event has got. One that is taken has its rejection, if any, among the published records.
Progress = Literal["unread", "queued", "taken"]

_Natural = Annotated[int, Meta(ge=0, lt=2**62)]


class EventReceipt(Struct, array_like=True):
    node_id: str
    execution: bytes
    partition: _Natural
    offset: _Natural
    # As of just before it was sent: the store's name, and where the rejections ended.
    store: str | None
    rejections_end: str

    def source(self, topic: str) -> str:
        return f"{topic}:{self.partition}:{self.offset}"

    def is_rejected_by(self, topic: str, headers: Headers) -> bool:
        """A result that the event caused has the same source, if a node down the chain rejects that."""
        # Not only the last of each, as a rejection that its topic refuses gets these headers again.
        own = ("fanin.source", self.source(topic).encode())
        return own in headers and ("fanin.mergeNodeId", self.node_id.encode()) in headers


def forgotten() -> NotFound:
    problem = (
        "this store cannot tell what became of the event: the receipt is too old, or another's"
    )
    return NotFound(problem, "receipt")
