"""The join rules as the loop sees them: route a batch, ask for its state, and run the machine."""

from collections.abc import Callable, Generator, Sequence
from typing import final

from ...schemas.errors import Invalid
from ..nodes.catalog import Catalog
from ..nodes.subscriptions import Subscription
from ..records import Output, Record, home
from ..state import DUE_BYTES, time_of
from ..step import FULL_STEP_BYTES, DueEntry, Loads, Migration, Step
from .arrivals import Arrival, arrival, invalid_event, pack, read_event, unpack
from .bound import read_bound
from .cache import JoinCache
from .machine import Machine
from .slots import Slot
from .stored import is_slot_key, node_of, parts_of, waiting_index

# What a record turns into: an event at home here, one for another shard, or a dead letter.
Routed = Arrival | tuple[int, bytes] | Output
# The subscriptions for which a record on a user's topic is new. Left out, it is new to them all.
Readers = Callable[[Record], Sequence[Subscription]]


@final
class JoinRules:
    def __init__(self, catalog: Catalog, readers: Readers | None = None) -> None:
        self._catalog = catalog
        self._readers = readers
        self._events = catalog.topics.events
        self._inbox = catalog.topics.inbox("join")

    def take(self, step: Step, records: list[Record]) -> Loads:
        machine = Machine(step, self._catalog)
        cache = machine.cache
        routed, ends = self._route(step, cache, records)
        complete = yield from self._preload(step, machine, routed)
        start = 0
        for end in ends:
            if step.taken and (
                step.size > FULL_STEP_BYTES
                or (step.in_order and records[step.taken].at > time_of(step.earliest))
            ):
                break
            if not complete:
                arrivals = [item for item in routed[start:end] if isinstance(item, Arrival)]
                keys = [key for arrived in arrivals for key in cache.family_keys(arrived.slot)]
                if step.taken and not step.has(keys):
                    break
                yield from step.need(keys)
            for number in range(start, end):
                item = routed[number]
                if isinstance(item, Arrival):
                    yield from machine.arrive(item)
                elif isinstance(item, Output):
                    step.reject(item)
                else:
                    step.forward(item[0], item[1])
            step.taken += 1
            start = end
        cache.write_back()

    def fire(self, step: Step, due: Sequence[DueEntry]) -> Loads:
        machine = Machine(step, self._catalog)
        cache = machine.cache
        # Held events of one millisecond go in order of offset, whichever nodes they are for.
        due = sorted(due, key=lambda entry: (entry[0], entry[1].partition(b"\0")[2]))
        yield from step.prefetch([key for _, key in due])
        loaded: list[tuple[int, bytes, Arrival | Slot]] = []
        for moment, key in due:
            if key not in step.loaded:
                break
            if is_slot_key(key):
                loaded.append((moment, key, cache.slot(*parts_of(key))))
            else:
                held = unpack(step.require(key)[DUE_BYTES:])
                loaded.append((moment, key, _at_home(cache, held)))
        yield from step.need(cache.keys)
        for moment, key, entry in loaded:
            if step.taken and (step.size > FULL_STEP_BYTES or moment >= step.earliest):
                break
            machine.settled_ms = time_of(moment)
            if isinstance(entry, Slot):
                yield from machine.time_out(entry)
            else:
                step.changes[key] = None
                yield from machine.resume_held(entry)
            step.taken += 1
        cache.write_back()

    def migrate(self, step: Step, keys: Sequence[bytes]) -> Loads:
        machine = Machine(step, self._catalog)
        slots = [machine.cache.slot(*parts_of(key)) for key in keys]
        yield from step.need(machine.cache.keys)
        for slot in slots:
            if step.size > FULL_STEP_BYTES:
                break
            yield from machine.migrate(slot)
            step.taken += 1
        machine.cache.write_back()

    def migrations(self) -> list[Migration]:
        return [
            Migration(waiting_index(name), plans[-1].version, self.migrate)
            for name, plans in self._catalog.migrations.items()
        ]

    def nodes_feeding(self, index: bytes) -> list[str]:
        return self._catalog.chains.feeding(node_of(index))

    def _readers_of(self, record: Record) -> Sequence[Subscription]:
        if self._readers is not None:
            return self._readers(record)
        return self._catalog.subscriptions().by_topic.get(record.topic, [])

    def _route(
        self, step: Step, cache: JoinCache, records: list[Record]
    ) -> tuple[list[Routed], list[int]]:
        """All that the records turn into, and where each record's share of that ends."""
        routed: list[Routed] = []
        ends: list[int] = []
        copied_bytes = 0
        for record in records:
            if record.topic == self._events:
                try:
                    routed.append(_routed(step, cache, arrival(record, read_event(record))))
                except Invalid as problem:
                    routed.append(invalid_event(self._catalog, record, problem))
            elif record.topic == self._inbox:
                routed.append(_at_home(cache, unpack(record.value or b"")))
            else:
                made = read_bound(self._catalog, record, self._readers_of(record))
                routed += [m if isinstance(m, Output) else _routed(step, cache, m) for m in made]
                # Many nodes may read one record, and each gets a copy.
                copied_bytes += len(made) * len(record.value or b"")
            ends.append(len(routed))
            if copied_bytes > FULL_STEP_BYTES:
                break
        return routed, ends

    def _preload(
        self, step: Step, machine: Machine, routed: list[Routed]
    ) -> Generator[list[bytes], None, bool]:
        """Ask for all that the events need, in a round trip or two. True if the store gave it all."""
        cache = machine.cache
        yield from step.prefetch(cache.keys)
        if len(step.loaded) < len(cache.keys):
            return False
        branch_keys: list[bytes] = []
        for item in routed:
            if isinstance(item, Arrival) and cache.read(item.slot).was_paged:
                branch_keys += machine.branch_keys(item)
        yield from step.need(branch_keys)
        return True


def _routed(step: Step, cache: JoinCache, arrived: Arrival) -> Routed:
    """For one that has just been read."""
    shard = home(arrived.execution, step.shards)
    if shard == step.shard:
        arrived.version = _at_home(cache, arrived).slot.node.version
        return arrived
    arrived.version = cache.node(arrived.node_id).version
    return shard, pack(arrived)


def _at_home(cache: JoinCache, arrived: Arrival) -> Arrival:
    arrived.slot = cache.slot(arrived.node_id, arrived.execution)
    return arrived
