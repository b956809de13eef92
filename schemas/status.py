"""How a deployment is doing."""

from msgspec import Struct


class ShardStatus(Struct):
    """`lag` is how many records the shard has yet to read."""

    shard: int
    lag: int
