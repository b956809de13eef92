"""All that a worker asks of Kafka and of Redis. Any method may raise `Unavailable`."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

from ..engine.records import Output, Record
from ..engine.serdes.framing import SchemaId
from ..engine.serdes.serde import Serde
from ..engine.sources import Observation
from ..engine.state import Changes
from ..engine.step import DueEntry
from ..schemas.errors import Unavailable
from ..schemas.limits import MIB

FETCH_BYTES = MIB
CATCH_UP_BYTES = 6 * MIB
# How often a worker hears from the group that deals out the shards.
HEARTBEAT_S = 0.5


class Fenced(Unavailable):
    """Another worker has taken the shard."""


class Restoring(Unavailable):
    """Redis does not have the shard's state yet."""


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.number}"


NO_ALLOWANCES: Mapping[Partition, int] = MappingProxyType({})


class Fetched(NamedTuple):
    """The committed records from `start` up to `end`."""

    partition: Partition
    start: int
    end: int
    records: list[Record]
    # The end of the partition, committed or not, and how far of that can be read now.
    high_watermark: int
    readable: int
    # The partition no longer holds `start`. It now begins at `end`, or if that is lower, ends there.
    lost: bool = False

    @property
    def resume_at(self) -> int:
        """For a reader that keeps no topic ids, to which a log that has shrunk is a new one."""
        return self.end if self.end >= self.start else 0


def corrected_offset(offset_ms: int, asked_ms: int, broker_ms: int, answered_ms: int) -> int:
    """A broker's clock less this machine's. A slow answer says little, and so changes little."""
    return max(broker_ms - answered_ms, min(offset_ms, broker_ms - asked_ms))


# Turns a record that its topic refuses, and the reason, into a dead letter.
OnRefused = Callable[[Output, str], Output]


class Reader(Protocol):
    # By topic. One that has an id here is not mistaken for another of the same name.
    topic_ids: Mapping[str, bytes]

    @property
    def has_large_fetch(self) -> bool:
        """Whether one that was begun for partitions that are behind has yet to be handed over."""

    async def fetch(
        self,
        positions: Mapping[Partition, int],
        wait_s: float,
        wake: asyncio.Future[None] | None,
        behind: Collection[Partition] = (),
        allowances: Mapping[Partition, int] = NO_ALLOWANCES,
    ) -> Iterator[Fetched]:
        """Whatever has come at these positions, after waiting at most `wait_s` or until woken.

        If some partitions are known to be `behind`, it waits for all of those, and takes more of them.
        A partition with an allowance brings no more bytes than that, or one batch; with 0, nothing.
        It comes in slices, each unpacked when it is asked for. Only a partition's sole one is empty.
        """

    def close(self) -> None: ...


class Producer(Protocol):
    """After any error the outcome is in doubt, and a producer must not be used again."""

    def throttled_s(self) -> float:
        """For how much longer the brokers want no new transaction, as a quota has been passed."""

    async def troubles(self, topics: Collection[str], outputs: list[Output]) -> dict[str, str]:
        """Those of the topics that cannot take their share of these outputs now, each with why not."""

    async def add(self, outputs: list[Output], refused: OnRefused) -> None:
        """Keep these for the next transaction."""

    async def write(self, changelog: Partition, changes: Changes, refused: OnRefused) -> range:
        """Write all in one transaction, which stays open. Returns the offsets that the changes span."""

    async def end(self, *, commit: bool) -> None: ...

    def close(self) -> None: ...


class Broker(Protocol):
    def now_ms(self) -> int:
        """The best guess at the brokers' clock."""

    async def tick(self) -> int:
        """A time that a broker's clock has reached."""

    async def append(self, partition: Partition, key: bytes | None, value: bytes | None) -> int:
        """Write one record to all replicas in sync, outside any transaction. Returns its offset."""

    async def survey(self, topics: Collection[str]) -> dict[str, Observation]:
        """What the brokers agree on now. It does not raise: with no answers, it is unsure."""

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """From leaders that had not been replaced when this was called."""

    async def log_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Past all that the last survey's leaders have appended, even what is not replicated yet."""

    async def offsets_at(
        self, partitions: Collection[Partition], time_ms: int
    ) -> dict[Partition, int]:
        """The first offsets at this time, or else the ends."""

    async def read(self, partition: Partition, offset: int, topic_id: bytes = b"") -> Fetched:
        """What can be read at once. With an id, it reads no other topic of that name."""

    async def trim(self, positions: Mapping[Partition, int]) -> None:
        """Delete the records before these."""

    def reader(self) -> Reader: ...

    async def fence(self, transactional_id: str) -> Producer:
        """A new producer. As a rule, earlier ones' transactions have ended, and they can begin none."""

    async def tombstone_retention_ms(self, topic: str) -> int: ...


class ServerMemory(NamedTuple):
    """Of one Redis primary, in bytes. What it does not have, or does not tell, is 0."""

    used: int
    maxmemory: int
    machine: int

    @property
    def limit(self) -> int:
        return self.maxmemory or self.machine


class Claim(NamedTuple):
    """What a new owner finds in Redis."""

    of_this_deployment: bool
    restoring: bool
    complete_at_ms: int


class Expired(NamedTuple):
    keys: list[bytes]
    cursor: int
    # Whether so many were found that it pays to go on at once.
    plenty: bool


class WorkingCopy(Protocol):
    """One shard's state in Redis. After `claim`, each call checks the token and the position."""

    position: int
    # Each index's earliest due, once `load_dues` has been called. Every store keeps them up to date.
    dues: dict[bytes, int]
    # None while Redis has room. Otherwise about how many bytes the shard has grown by since Redis
    # became full, which may be fewer than none. No write is refused for lack of room.
    overdraft: int | None

    async def claim(self) -> Claim: ...

    async def wipe(self, now_ms: int) -> None: ...

    async def load(self, keys: list[bytes]) -> Changes:
        """The values of as many keys as fit in a reply, and always of the first."""

    async def store(self, changes: Changes, position: int, complete_at_ms: int | None) -> None:
        """Move to `position`. Without `complete_at_ms` there is more to come, and readers wait."""

    async def load_dues(self) -> None: ...

    async def due(self, untils: Mapping[bytes, int], limit: int) -> list[DueEntry]:
        """The earliest entries of these indexes, each up to its own due.

        Those of one due are in order of their keys, less the index's name, and then of that name.
        """

    async def page(self, index: bytes, after: DueEntry | None, limit: int) -> list[DueEntry]: ...

    async def expired(self, cursor: int, before_ms: int) -> Expired:
        """Look at a few more TTL entries, for those that had expired by then."""


class StateView(Protocol):
    """One shard's state as anyone may read it. Raises `Restoring` until it is whole."""

    async def load(self, keys: list[bytes]) -> Changes: ...

    async def page(self, index: bytes, after: DueEntry | None, limit: int) -> list[DueEntry]: ...

    async def sizes(self) -> dict[bytes, int]:
        """How many entries each index has."""


class ShardView(StateView, Protocol):
    async def standing(self, key: bytes, until: int) -> tuple[bytes | None, dict[bytes, int]]:
        """At one moment: this entry, and the earliest due of each index that has one by then."""

    async def count_ttl_entries(self) -> int: ...


class Registry(Protocol):
    """A schema registry. Each call raises `NotFound` if the registry says that it has no such thing,
    `Invalid` for a schema that cannot be used, and `Unavailable` for anything else.
    """

    async def serde(self, schema_id: SchemaId) -> Serde:
        """A process fetches each schema once. That one is missing is not remembered."""

    async def latest(self, subject: str) -> tuple[int, Serde]:
        """The subject's latest schema and its id. Each call asks the registry."""
