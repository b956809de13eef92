"""The order of a join's events within one millisecond.

Each partition's keep their order. Between partitions `open` goes first, then `cancel`, branches and
`release`, and then the topic's name and the partition decide.
"""

from typing import Final

from librt.strings import BytesWriter, write_i64_be, write_u32_be

from ..nodes.bindings import RANKS
from ..nodes.graph import Chains
from ..queues import begin_key, moment_in
from ..step import Queued
from .arrivals import Arrival, unpack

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
            order = turns(chains, [unpack(message) for _, message in tied])
            queued[start:end] = [tied[number] for number in order]
        start = end


def turns(chains: Chains, tied: list[Arrival]) -> list[int]:
    """The order for events of one millisecond, which are given by topic, partition and offset.

    Only events of one execution in one chain change places, and they do so among themselves.
    """
    places: dict[tuple[str, bytes], list[int]] = {}
    for number, arrived in enumerate(tied):
        chain = chains.whole(arrived.node_id)[0]
        places.setdefault((chain, arrived.execution), []).append(number)
    order = list(range(len(tied)))
    for own in places.values():
        # One that is behind a later kind in its partition has to wait for that.
        ranked, origin, rank = [], "", 0
        for number in own:
            arrived = tied[number]
            rank = max(rank if arrived.record.origin == origin else 0, RANKS[arrived.type])
            origin = arrived.record.origin
            ranked.append((rank, number))
        for place, (_, number) in zip(own, sorted(ranked), strict=True):
            order[place] = number
    return order
