"""The join rules as the loop sees them: route a batch, ask for its state, and run the machine."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import final

from ...schemas.errors import Invalid
from ..faults import Job, attempt, describe, guarded, is_after_a_due, is_not_next, reject
from ..nodes.budget import Budget
from ..nodes.catalog import Catalog
from ..nodes.subscriptions import Subscription
from ..queues import IN_TURN, is_queue, queue_index
from ..records import Output, Record
from ..state import DUE_BYTES, END_OF_TIME_MS, time_of
from ..step import FULL_STEP_BYTES, DueEntry, Loads, Migration, Queued, Step
from ..timekeeper import UNBOUND, Timekeeper
from .arrivals import Arrival, invalid_event, read_arrival
from .bound import read_bound
from .machine import Machine
from .packed import arrival_in, unpack
from .routing import Router
from .slots import Slot
from .stored import is_slot_key, is_timer_key, node_of, parts_of, waiting_index
from .ties import settle_queued
from .ways_out import out_of_due, out_of_join, out_of_record

# The subscriptions for which a record on a user's topic is new. Left out, it is new to them all.
Readers = Callable[[Record], Sequence[Subscription]]


@final
class JoinRules:
    """With no timekeeper, they take every event at once, and move no time."""

    def __init__(
        self, catalog: Catalog, keeper: Timekeeper | None = None, readers: Readers | None = None
    ) -> None:
        self._catalog = catalog
        self._keeper = keeper
        self._readers = readers
        self._events = catalog.topics.events
        self._inbox = catalog.topics.inbox("join")

    def take(self, step: Step, records: list[Record]) -> Loads:
        return guarded(step, records, self._take, self._ways_out_of_record, is_after_a_due)

    def fire(self, step: Step, due: Sequence[DueEntry]) -> Loads:
        # Held events of one millisecond go in order of their serials, whichever nodes they are for.
        ordered = sorted(due, key=lambda entry: (entry[0], entry[1].partition(b"\0")[2]))
        return guarded(step, ordered, self._fire, partial(out_of_due, self._catalog), is_not_next)

    def migrate(self, step: Step, keys: Sequence[bytes]) -> Loads:
        return guarded(step, list(keys), self._migrate, partial(out_of_join, self._catalog, None))

    def _take(self, step: Step, records: list[Record]) -> Loads:
        machine = Machine(step, self._catalog)
        cache = machine.cache
        router = Router(step, cache, self._events, self._keeper)
        # Counted only afterwards, or a step that routing had filled would take just one record.
        routing = Budget()
        routed, ends = self._route(router, records, routing)
        if router.has_met_one_out_of_place:
            # Nothing is taken until the node log says that its node is ordered.
            return
        complete = yield from self._preload(step, machine, routed)
        start = 0
        for end in ends:
            if step.taken and (
                step.is_full or (step.in_order and records[step.taken].at > time_of(step.earliest))
            ):
                break
            if not complete:
                keys = [
                    key
                    for own in _at_once(routed[start:end])
                    for key in cache.family_keys(own.slot)
                ]
                if step.taken and not step.has(keys):
                    break
                yield from step.need(keys)
            for number in range(start, end):
                item = routed[number]
                if isinstance(item, Output):
                    step.reject(item)
                elif router.dispatch(item):
                    yield from machine.arrive(item)
            step.taken += 1
            start = end
        step.size += routing.spent
        cache.write_back()
        # Last, as the timekeeper would not forget these runs if the step were undone.
        router.write_back()

    def _fire(self, step: Step, due: list[DueEntry]) -> Loads:
        machine = Machine(step, self._catalog)
        cache = machine.cache
        yield from step.prefetch([key for _, key in due])
        loaded: list[tuple[int, bytes, Arrival | Slot]] = []
        for moment, key in due:
            if key not in step.loaded:
                break
            if is_timer_key(key):
                loaded.append((moment, key, cache.slot(*parts_of(key))))
            else:
                held = unpack(step.require(key)[DUE_BYTES:])
                held.slot = cache.slot(held.node_id, held.execution)
                loaded.append((moment, key, held))
        yield from step.need(cache.keys)
        for moment, key, entry in loaded:
            if step.taken and (step.is_full or moment >= step.earliest):
                break
            machine.settled_ms = time_of(moment)
            if isinstance(entry, Arrival):
                step.changes[key] = None
                yield from machine.resume_held(entry)
            elif is_slot_key(key):
                yield from machine.time_out(entry)
            else:
                cache.drop_warning(entry)
                yield from machine.warn(entry)
            step.taken += 1
        cache.write_back()

    def _migrate(self, step: Step, keys: list[bytes]) -> Loads:
        machine = Machine(step, self._catalog)
        slots = [machine.cache.slot(*parts_of(key)) for key in keys]
        yield from step.need(machine.cache.keys)
        for slot in slots:
            if step.is_full:
                break
            yield from machine.migrate(slot)
            step.taken += 1
        machine.cache.write_back()

    def settle_ties(self, queued: list[Queued]) -> None:
        settle_queued(self._catalog.chains, queued)

    def migrations(self) -> list[Migration]:
        return [
            Migration(waiting_index(name), plans[-1].version, self.migrate)
            for name, plans in self._catalog.migrations.items()
        ]

    def limit_ms(self, index: bytes) -> int:
        keeper, node_id = self._require_keeper(), node_of(index)
        wait = keeper.wait_of(node_id)
        ordering = keeper.subscriptions.ordering
        if is_queue(index):
            return wait.turns_ms if node_id in ordering.ordered else END_OF_TIME_MS
        # An event goes before a deadline in its own millisecond.
        chain = ordering.chains.whole(node_id)
        return min(wait.timeouts_ms, min(keeper.earliest_ms(queue_index(n)) for n in chain) - 1)

    def settled_ms(self) -> int:
        keeper = self._require_keeper()
        return keeper.wait_for(UNBOUND, keeper.subscriptions.all()).timeouts_ms

    def reach_ms(self, group: str) -> int:
        return self._require_keeper().wait_of(group).reach.turns_ms

    def _require_keeper(self) -> Timekeeper:
        assert self._keeper is not None, "rules with no timekeeper wait for nothing"
        return self._keeper

    def _readers_of(self, record: Record) -> Sequence[Subscription]:
        if self._readers is not None:
            return self._readers(record)
        return self._catalog.subscriptions().by_topic.get(record.topic, [])

    def _ways_out_of_record(self, record: Record, why: str) -> list[Job]:
        if record.topic in (self._events, self._inbox, IN_TURN):
            return out_of_record(self._catalog, record, why)
        return [partial(self._take_node_by_node, record)]

    def _take_node_by_node(self, record: Record, step: Step) -> Loads:
        """Several nodes may read one record, and a fault with one must not keep it from the others."""
        by_node: dict[str, list[Subscription]] = {}
        for subscription in self._readers_of(record):
            by_node.setdefault(subscription.node_id, []).append(subscription)
        for node_id, own in by_node.items():
            rules = JoinRules(self._catalog, self._keeper, partial(_only, own))
            outcome = yield from attempt(step, partial(rules._take, records=[record]))
            if isinstance(outcome, Exception):
                why = describe(outcome)
                yield from reject(self._catalog.topics, record, why, step, mergeNodeId=node_id)

    def _route(
        self, router: Router, records: list[Record], budget: Budget
    ) -> tuple[list[Arrival | Output], list[int]]:
        """All that the records turn into, and where each record's share of that ends."""
        routed: list[Arrival | Output] = []
        ends: list[int] = []
        copied_bytes, most_bytes = 0, self._catalog.topics.limits.record_bytes
        for record in records:
            if record.topic == self._events:
                try:
                    routed.append(router.from_source(read_arrival(record, most_bytes)))
                except Invalid as problem:
                    routed.append(invalid_event(self._catalog, record, problem))
            elif record.topic == self._inbox:
                routed.append(router.from_inbox(unpack(record.value or b"")))
            elif record.topic == IN_TURN:
                routed.append(router.from_queue(arrival_in(record), record.at))
            else:
                readers = self._readers_of(record)
                made = read_bound(self._catalog, record, readers, budget, router.present)
                routed += [m if isinstance(m, Output) else router.from_source(m) for m in made]
                # Many nodes may read one record, and each gets a copy.
                copied_bytes += len(made) * (len(record.value or b"") + record.decoded_bytes)
            ends.append(len(routed))
            if copied_bytes + budget.spent > FULL_STEP_BYTES:
                break
        return routed, ends

    def _preload(
        self, step: Step, machine: Machine, routed: list[Arrival | Output]
    ) -> Generator[list[bytes], None, bool]:
        """Ask for all that the events need, in up to three round trips. True if the store gave it all."""
        cache = machine.cache
        yield from step.prefetch(cache.keys)
        if len(step.loaded) < len(cache.keys):
            return False
        large = []
        for arrived in _at_once(routed):
            join = cache.read(arrived.slot).join
            if join is not None and (join.pages or join.list_parts):
                large.append(arrived)
        if large:
            parts = list({key: None for own in large for key in cache.list_keys(own)})
            yield from step.need(parts)
            step.popular = parts
            yield from step.need([key for own in large for key in machine.branch_keys(own)])
        return True


def _only(subscriptions: list[Subscription], _record: Record) -> list[Subscription]:
    return subscriptions


def _at_once(routed: list[Arrival | Output]) -> list[Arrival]:
    return [item for item in routed if isinstance(item, Arrival) and item.is_at_once]
