"""What becomes of an event or a join on which the rules raise. `faults.py` tries each way in turn.

An event becomes a dead letter, and its join is as if it had not come. A join that cannot time out, warn or
follow a change of its node, ends as failed. What cannot even be read becomes a dead letter as it is.
"""

from functools import partial

from ...schemas.events import salvage_ids
from ..faults import Job, drop_entry, reject
from ..nodes.catalog import Catalog
from ..queues import IN_TURN
from ..records import Record
from ..state import DUE_BYTES, time_of
from ..step import DueEntry, Loads, Step
from .arrivals import Arrival
from .cache import JoinCache
from .holding import stop_holding
from .machine import Machine
from .packed import arrival_in, unpack
from .stored import is_timer_key, parts_of, slot_key, warning_key


def out_of_record(catalog: Catalog, record: Record, why: str) -> list[Job]:
    """For one from `fanin.events`, the inbox or a queue."""
    knowing = _reject_event if record.topic == catalog.topics.events else _reject_packed
    return [partial(knowing, catalog, record, why), partial(reject, catalog.topics, record, why)]


def out_of_due(catalog: Catalog, entry: DueEntry, why: str) -> list[Job]:
    due, key = entry
    if is_timer_key(key):
        return out_of_join(catalog, time_of(due), key, why)
    return [partial(_reject_held, catalog, key, why), partial(drop_entry, catalog.topics, key, why)]


def out_of_join(catalog: Catalog, at: int | None, key: bytes, why: str) -> list[Job]:
    return [
        partial(_fail, catalog, key, at, why, tells_chain=True),
        partial(_fail, catalog, key, at, why, tells_chain=False),
        partial(_drop_join, catalog, slot_key(*parts_of(key)), why),
    ]


def _drop_join(catalog: Catalog, key: bytes, why: str, step: Step) -> Loads:
    step.changes[warning_key(key)] = None
    return drop_entry(catalog.topics, key, why, step)


def _reject_event(catalog: Catalog, record: Record, why: str, step: Step) -> Loads:
    node_id, execution, name = salvage_ids(record.text)
    known = {"mergeNodeId": node_id, "executionId": execution, "nodeId": name}
    return reject(catalog.topics, record, why, step, **known)


def _reject_packed(catalog: Catalog, record: Record, why: str, step: Step) -> Loads:
    arrived = arrival_in(record)
    if record.topic == IN_TURN:
        (cache := JoinCache(step, catalog)).count_event(arrived, -1)
        cache.write_back()
    return _reject_arrival(catalog, arrived, why, step)


def _reject_held(catalog: Catalog, key: bytes, why: str, step: Step) -> Loads:
    yield from step.need([key])
    cache, held = JoinCache(step, catalog), unpack(step.require(key)[DUE_BYTES:])
    held.slot = cache.slot(held.node_id, held.execution)
    yield from step.need(cache.keys)
    stop_holding(cache, held)
    cache.write_back()
    step.changes[key] = None
    yield from _reject_arrival(catalog, held, why, step)


def _reject_arrival(catalog: Catalog, arrived: Arrival, why: str, step: Step) -> Loads:
    known = {
        "mergeNodeId": arrived.node_id,
        "executionId": arrived.execution.decode(),
        "nodeId": arrived.name,
    }
    return reject(catalog.topics, arrived.record, why, step, **known)


def _fail(
    catalog: Catalog, key: bytes, at: int | None, why: str, step: Step, *, tells_chain: bool
) -> Loads:
    machine = Machine(step, catalog)
    slot = machine.cache.slot(*parts_of(key))
    yield from step.need(machine.cache.keys)
    if at is not None:
        machine.settled_ms = at
    yield from machine.fail(slot, at, why, tells_chain=tells_chain)
    machine.cache.write_back()
