"""The order of a join's events within one millisecond.

Each partition's keep their order. Between partitions `open` goes first, then `cancel`, branches and
`release`, and then the topic's name and the partition decide.
"""

from collections.abc import Iterable
from sys import intern
from typing import Final

from librt.strings import BytesWriter, write_i64_be, write_u32_be

from ..nodes.graph import Chains
from ..nodes.inputs import RANKS
from ..queues import begin_key, moment_in
from ..step import Queued
from .arrivals import Arrival
from .packed import unpack

# All that counts of an event: its chain, its execution, its partition and the rank of its kind.
Tie = tuple[str, bytes, str, int]

# A sort key ends with the event's place among those of its record, whose first byte is its rank.
_RANK_AT: Final = -4


def sort_key(out: BytesWriter, arrived: Arrival, partition: bytes) -> bytes:
    """This leaves out only the ranks between partitions, as those depend on an event's neighbours."""
    begin_key(out, arrived.record.at, arrived.execution)
    out.write(partition)
    write_i64_be(out, arrived.record.offset)
    write_u32_be(out, RANKS[arrived.type] << 24 | arrived.ordinal)
    return out.getvalue()


def partition_key(origin: str) -> bytes:
    """For `topic:partition`. It sorts by the name, and then by the number."""
    topic, _, number = origin.rpartition(":")
    return topic.encode() + b"\0" + int(number).to_bytes(4)


def settle_queued(chains: Chains, queued: list[Queued]) -> None:
    """They are in order of their sort keys."""
    start = 0
    while start < len(queued):
        first = queued[start][0]
        moment, end, is_mixed = moment_in(first), start + 1, False
        while end < len(queued) and queued[end][0].startswith(moment):
            is_mixed = is_mixed or queued[end][0][_RANK_AT] != first[_RANK_AT]
            end += 1
        if is_mixed:
            tied = queued[start:end]
            order = order_tied([tie_of(chains, unpack(message)) for _, message in tied])
            queued[start:end] = [tied[number] for number in order]
        start = end


def tie_of(chains: Chains, arrived: Arrival) -> Tie:
    record = arrived.record
    chain = chains.whole(arrived.node_id)[0]
    return chain, arrived.execution, intern(record.topic + " " + record.origin), RANKS[arrived.type]


def order_tied(tied: Iterable[Tie | None]) -> list[int]:
    """The order for events of one millisecond, which are given by topic, partition and offset.

    Only events of one execution in one chain change places, and they do so among themselves.
    """
    order: list[int] = []
    executions: dict[tuple[str, bytes], list[tuple[int, int, str]]] = {}
    for place, tie in enumerate(tied):
        order.append(place)
        if tie is None:
            continue
        chain, execution, partition, rank = tie
        own = executions.setdefault((chain, execution), [])
        if own and own[-1][2] == partition:
            # One that is behind a later kind in its partition has to wait for that.
            rank = max(rank, own[-1][0])
        own.append((rank, place, partition))
    for own in executions.values():
        for number, ranked in enumerate(sorted(own)):
            order[own[number][1]] = ranked[1]
    return order
