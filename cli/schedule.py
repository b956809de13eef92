"""Which commands may be sent now, so that each key sees them in the order given. No I/O, no clock.

Commands with one `home_key` share a partition, so it is enough to send those in order. But a `stop`
reaches its key by a second hop, and an `end` goes to every shard first, so these can overtake
others and be overtaken. Of two that may, the second is held until the first is *settled*: it has
been replied to, or is so old that the workers keep the order by themselves.

Each command leaves *marks* until it is settled, and has marks that it waits for:

    command                  leaves                     waits for
    get, set, delete, apply  direct(key), some key      stop(key), any key
    stop                     stop(key), some key        stop(key), direct(key), any key
    stop of an unknown merge any key                    some key, any key
    end                      any key, end(flow), end    some key, any key, open(flow), unknown flow
    start, merge, abort      open(flow)                 end(flow)
    those, unknown merge     unknown flow               end

An `end` may touch any key, since nothing in the input shows that its flow has no other merges.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from ..schemas.commands import DEFAULT_IDLE_SECONDS, Command

T = TypeVar("T")

# With no worker each held command can cost 1.2 s, and a merge must not go idle while its stop waits.
MAX_HELD = 2000
# What is released together must fit into one request to a server.
MAX_HELD_BYTES = 4 * 1024 * 1024
# A merge that has been forgotten is unknown, which costs time but not order.
MAX_OPEN_MERGES = 250_000
MAX_ENDED_MERGES = 10_000

_Mark = tuple[str, object]
_Marks = tuple[_Mark, ...]
_SOME_KEY, _ANY_KEY = ("some key", None), ("any key", None)
_SOME_END, _UNKNOWN_FLOW = ("end", None), ("open", None)


class _Merge(NamedTuple):
    """Hashes, as ids can be long. Two that collide only wait for each other."""

    key: int
    flow: int | None


class _Merges:
    """What the `start`s in the input have said."""

    def __init__(self) -> None:
        self._open: OrderedDict[object, _Merge | None] = OrderedDict()
        # Kept for a while, so that a repeated `stop` does not hold up every key.
        self._ended: OrderedDict[object, _Merge | None] = OrderedDict()

    def of(self, command: Command) -> _Merge | None:
        merge_id = command.merge_id
        known = self._ended if merge_id in self._ended else self._open
        if command.op == "start":
            flow = None if command.execution_id is None else hash(command.execution_id)
            merge = _Merge(hash(command.name), flow)
            if known.setdefault(merge_id, merge) != merge:
                # Only the workers know which of the two starts they took.
                known[merge_id] = None
        found = known.get(merge_id)
        if command.op in ("stop", "abort") and merge_id in self._open:
            self._ended[merge_id] = self._open.pop(merge_id)
        if len(self._open) > MAX_OPEN_MERGES:
            self._open.popitem(last=False)
        if len(self._ended) > MAX_ENDED_MERGES:
            self._ended.popitem(last=False)
        return found


def _marks(command: Command, merge: _Merge | None) -> tuple[_Marks, _Marks]:
    """Those that it leaves, and those that it waits for."""
    match command.op:
        case "get" | "set" | "delete" | "apply":
            key = hash(command.name)
            return (("direct", key), _SOME_KEY), (("stop", key), _ANY_KEY)
        case "end":
            flow = hash(command.execution_id)
            return (
                (_ANY_KEY, ("end", flow), _SOME_END),
                (_SOME_KEY, _ANY_KEY, ("open", flow), _UNKNOWN_FLOW),
            )
        case "stop" if merge is None:
            return (_ANY_KEY,), (_SOME_KEY, _ANY_KEY)
    if merge is None:
        return (_UNKNOWN_FLOW,), (_SOME_END,)
    on_key = ("stop", merge.key), ("direct", merge.key), _ANY_KEY
    if command.op == "stop":
        return (("stop", merge.key), _SOME_KEY), on_key
    # Sent far ahead of its `stop`, such a merge would go idle and be applied out of turn.
    early = on_key if (command.idle_seconds or DEFAULT_IDLE_SECONDS) < DEFAULT_IDLE_SECONDS else ()
    if merge.flow is None:
        return (), early
    return (("open", merge.flow),), (("end", merge.flow), *early)


class _Entry(NamedTuple, Generic[T]):
    item: T
    size: int
    # A held command leaves this mark too, which keeps its partition's order.
    home: _Mark
    leaves: _Marks
    waits_for: _Marks


@dataclass(eq=False)
class Batch(Generic[T]):
    """Commands that may be sent together, in this order."""

    items: list[T] = field(default_factory=list)
    marks: set[_Mark] = field(default_factory=set)


class Schedule(Generic[T]):
    """`add` commands in order, send what `take` gives, and `settle` each batch in time."""

    def __init__(self) -> None:
        self._merges = _Merges()
        self._ready: Batch[T] = Batch()
        self._unsettled: Counter[_Mark] = Counter()
        self._held: list[_Entry[T]] = []
        self._held_bytes = 0
        self._held_marks: set[_Mark] = set()
        self._awaited: set[_Mark] = set()

    @property
    def is_full(self) -> bool:
        """Whether no more should be added until some have been released."""
        return len(self._held) >= MAX_HELD or self._held_bytes >= MAX_HELD_BYTES

    def held(self) -> Iterator[T]:
        return (entry.item for entry in self._held)

    def add(self, command: Command, item: T, size: int) -> None:
        merge = None if command.merge_id is None else self._merges.of(command)
        self._place(_Entry(item, size, ("home", command.home_key), *_marks(command, merge)))

    def take(self) -> Batch[T]:
        """Its commands must have reached Kafka before those of the next batch are sent."""
        batch, self._ready = self._ready, Batch()
        self._unsettled.update(batch.marks)
        return batch

    def is_awaited(self, batch: Batch[T]) -> bool:
        return not self._awaited.isdisjoint(batch.marks)

    def settle(self, batch: Batch[T]) -> None:
        for mark in batch.marks:
            if (count := self._unsettled.pop(mark)) > 1:
                self._unsettled[mark] = count - 1
        if self.is_awaited(batch):
            held = self._held
            self._held, self._held_bytes, self._held_marks, self._awaited = [], 0, set(), set()
            for entry in held:
                self._place(entry)

    def _place(self, entry: _Entry[T]) -> None:
        if (
            entry.home not in self._held_marks
            and self._held_marks.isdisjoint(entry.waits_for)
            and self._ready.marks.isdisjoint(entry.waits_for)
            and self._unsettled.keys().isdisjoint(entry.waits_for)
        ):
            self._ready.items.append(entry.item)
            self._ready.marks.update(entry.leaves)
        else:
            self._held.append(entry)
            self._held_bytes += entry.size
            self._held_marks.update(entry.leaves, [entry.home])
            self._awaited.update(entry.waits_for)
