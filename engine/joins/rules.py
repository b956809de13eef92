"""The join rules as the loop sees them: route a batch, ask for its state, and run the machine."""

from collections.abc import Generator, Iterable, Sequence

from ...schemas.errors import Invalid
from ..nodes.catalog import Catalog
from ..records import Output, Record, home
from ..state import DUE_BYTES, mark_key, time_of
from ..step import FULL_STEP_BYTES, DueEntry, Loads, Step
from .arrivals import (
    Arrival,
    Unseen,
    invalid_event,
    pack,
    read_bound,
    read_event,
    unpack,
)
from .machine import Machine
from .stored import is_slot_key, names_in, slot_key, waiting_index

# What a record turns into: an event at home here, one for another shard, or a dead letter.
Routed = Arrival | tuple[int, bytes] | Output


class JoinRules:
    def __init__(
        self, catalog: Catalog, unseen: Unseen = lambda _subscription, _record: True
    ) -> None:
        self._catalog = catalog
        self._unseen = unseen
        self._events = catalog.topics.events
        self._inbox = catalog.topics.inbox("join")

    def take(self, step: Step, records: Sequence[Record]) -> Loads:
        machine = Machine(step, self._catalog)
        routed, arrivals = self._route(step, records)
        complete = yield from self._preload(step, machine, arrivals)
        for record, items in zip(records, routed, strict=False):
            if step.taken and (
                step.size > FULL_STEP_BYTES
                or (step.in_order and record.at > time_of(step.earliest))
            ):
                break
            if not complete:
                keys = self._keys([item for item in items if isinstance(item, Arrival)])
                if step.taken and not step.has(keys):
                    break
                yield from step.need(keys)
            for item in items:
                if isinstance(item, Arrival):
                    yield from machine.arrive(item)
                elif isinstance(item, Output):
                    step.reject(item)
                else:
                    step.forward(item[0], item[1])
            step.taken += 1
        machine.ledger.write_back()

    def expire(self, step: Step, due: Sequence[DueEntry]) -> Loads:
        machine = Machine(step, self._catalog)
        # Held events of one millisecond go in order of offset, whichever nodes they are for.
        due = sorted(due, key=lambda entry: (entry[0], entry[1].partition(b"\0")[2]))
        yield [key for _, key in due]
        due = due[: next((n for n, (_, key) in enumerate(due) if key not in step.loaded), None)]
        held = {
            key: unpack((step.loaded[key] or b"")[DUE_BYTES:])
            for _, key in due
            if not is_slot_key(key)
        }
        slots = [held[key].key if key in held else key for _, key in due]
        yield from step.need(self._family_keys(slots))
        for moment, key in due:
            if step.taken and (step.size > FULL_STEP_BYTES or moment >= step.earliest):
                break
            machine.settled_ms = time_of(moment)
            if key in held:
                step.changes[key] = None
                yield from machine.release_held(held[key])
            else:
                yield from machine.time_out(key)
            step.taken += 1
        machine.ledger.write_back()

    def revisit(self, step: Step, keys: Sequence[bytes]) -> Loads:
        machine = Machine(step, self._catalog)
        yield from step.need(self._family_keys(keys))
        for key in keys:
            if step.size > FULL_STEP_BYTES:
                break
            yield from machine.move(key)
            step.taken += 1
        machine.ledger.write_back()

    def revisits(self) -> dict[bytes, int]:
        return {
            waiting_index(name): plans[-1].version for name, plans in self._catalog.moves.items()
        }

    def sources(self, index: bytes) -> Iterable[str]:
        return self._catalog.sources(index[1:].decode())

    def _route(
        self, step: Step, records: Sequence[Record]
    ) -> tuple[list[list[Routed]], list[Arrival]]:
        catalog = self._catalog
        routed: list[list[Routed]] = []
        arrivals: list[Arrival] = []

        copied_bytes = 0
        for record in records:
            if record.topic == self._events:
                try:
                    routed.append([_placed(step, Arrival(record, read_event(record)), arrivals)])
                except Invalid as problem:
                    routed.append([invalid_event(catalog, record, problem)])
            elif record.topic == self._inbox:
                arrivals.append(unpack(record.value or b""))
                routed.append([arrivals[-1]])
            else:
                made = read_bound(catalog, record, self._unseen)
                routed.append(
                    [m if isinstance(m, Output) else _placed(step, m, arrivals) for m in made]
                )
                # Many nodes may read one record, and each gets a copy.
                copied_bytes += len(made) * len(record.value or b"")
                if copied_bytes > FULL_STEP_BYTES:
                    break
        return routed, arrivals

    def _preload(
        self, step: Step, machine: Machine, arrivals: list[Arrival]
    ) -> Generator[list[bytes], None, bool]:
        """Ask for all that the events need, in a round trip or two. True if the store gave it all."""
        keys = self._keys(arrivals)
        if keys:
            yield keys
        if len(step.loaded) < len(keys):
            return False
        for arrived in arrivals:
            machine.ledger.slot(arrived.key)
        if paged := machine.ledger.paged:
            yield from step.need(
                key for a in arrivals if a.key in paged for key in machine.branch_keys(a)
            )
        return True

    def _keys(self, arrivals: list[Arrival]) -> list[bytes]:
        keys: dict[bytes, None] = {}
        families = self._catalog.families
        for arrived in arrivals:
            keys[arrived.key] = keys[arrived.marker_key] = None
            if arrived.node_id in families:
                keys.update(dict.fromkeys(self._family_keys([arrived.key])))
        return list(keys)

    def _family_keys(self, slots: Iterable[bytes]) -> Iterable[bytes]:
        """These slots, those of the same executions that chains link them to, and the markers."""
        for key in slots:
            node_id, execution = names_in(key)
            for name in self._catalog.families.get(node_id, (node_id,)):
                yield (related := slot_key(name, execution))
                yield mark_key(related)


def _placed(step: Step, arrived: Arrival, at_home: list[Arrival]) -> Routed:
    shard = home(arrived.execution.encode(), step.shards)
    if shard != step.shard:
        return shard, pack(arrived)
    at_home.append(arrived)
    return arrived
