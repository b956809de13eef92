"""How a deployment is doing."""

from typing import Literal

from msgspec import Struct


class ShardStatus(Struct):
    """`lag` is how many records the shard has yet to read."""

    shard: int
    lag: int


class DefaultTopics(Struct):
    """Where events are sent, and where a node's records go unless it names other topics."""

    events: str
    merged: str
    timeouts: str
    failed: str
    warnings: str


class ServerStatus(Struct, rename="camel"):
    """`store` tells this store from any other. It is null until a node has been written."""

    role: Literal["read", "write", "admin"]
    store: str | None
    now: str
    reads_topics: bool
    topics: DefaultTopics
