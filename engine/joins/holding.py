"""Events that have come before their join's timers could be judged.

An event may come while a deadline or a warning that preceded it is still due, as one that was on time
may be unread. So such an event changes nothing yet. It is *held*, as an entry that is due at its own
time, and takes its turn when all that came before has been seen.
"""

from ..records import BY_READER
from ..state import due_at
from ..step import Step
from .arrivals import Arrival
from .cache import JoinCache
from .join import Held
from .packed import pack
from .stored import held_key


def must_wait(cache: JoinCache, arrived: Arrival, settled_ms: int) -> bool:
    """Everything up to `settled_ms` has been seen."""
    slot, at = arrived.slot, arrived.record.at
    if arrived.record.timed_by == BY_READER:
        return False
    join = slot.join
    if join is not None and (_is_past(join.deadline, at) or _is_past(join.next_warning, at)):
        return True
    if at <= settled_ms:
        return False
    if slot.held is not None and slot.held.since <= at:
        return True
    # A timeout upstream would reach this join first.
    for name in slot.node.above:
        above = cache.relative(slot, name)
        if above.join is not None and _is_past(above.join.deadline, at):
            return True
        if above.held is not None and above.held.since <= at:
            return True
    return False


def hold(step: Step, cache: JoinCache, arrived: Arrival) -> None:
    slot, at = arrived.slot, arrived.record.at
    held = slot.held = slot.held or Held(at)
    held.since = min(held.since, at)
    held.length += 1
    # The serials keep the order in which one execution's events came, throughout its chain.
    for name in slot.node.linked:
        if (other := cache.relative(slot, name).held) is not None:
            held.serial = max(held.serial, other.serial)
    held.serial += 1
    cache.count_event(arrived, 1)
    slot.has_changed = True
    packed = pack(arrived)
    step.schedule(held_key(arrived.node_id, held.serial, slot.marker_key), due_at(at), packed)
    step.size += len(packed)


def stop_holding(cache: JoinCache, arrived: Arrival) -> None:
    slot = cache.read(arrived.slot)
    assert slot.held is not None, "a held event is not noted in its slot"
    slot.held.since = arrived.record.at
    slot.held.length -= 1
    cache.count_event(arrived, -1)
    if not slot.held.length:
        slot.held = None
    slot.has_changed = True


def _is_past(timer: int | None, at_ms: int) -> bool:
    return timer is not None and timer < at_ms
