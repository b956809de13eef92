"""Records on users' topics become arrivals, by the nodes' bindings.

Each input sends a record to a join once. If several of its bindings make an event for one join, the first
stands for them all, and the join reads the record again. For each other execution that an older
definition finds in it, the record gives an *offer*: only a join that waits there on such a version will
take that, and reads the record again by its own bindings.
"""

from collections.abc import Sequence
from typing import Any, Final, final

from msgspec.json import Decoder

from ...schemas.errors import Invalid
from ...schemas.jsontext import ANY_VALUE
from ...schemas.limits import MAX_RECORD_BYTES
from ...schemas.parsing import parse, without_padding
from ..nodes.bindings import Binding
from ..nodes.budget import Budget
from ..nodes.catalog import Catalog
from ..nodes.keys import read_key
from ..nodes.paths import Document
from ..nodes.plan import Plan
from ..nodes.subscriptions import Subscription
from ..nodes.timing import counts_from_reading
from ..records import BY_BROKER, BY_PRODUCER, BY_READER, DAMAGED_HEADER, Output, Record
from ..watermarks import SKEW_MS
from .arrivals import Arrival, check_carried, check_readable, move, refusal, why_unreadable

# A worker only estimates the brokers' clock, and must not take a punctual record for one from the future.
FUTURE_MS: Final = 1000


@final
class Present:
    """When a worker reads, and each partition's drift. Records from a file are read with none."""

    def __init__(self, now_ms: int, drifts: dict[str, int]) -> None:
        self.now_ms = now_ms
        self.drifts = drifts


def read_bound(
    catalog: Catalog,
    record: Record,
    subscriptions: Sequence[Subscription],
    budget: Budget | None = None,
    present: Present | None = None,
) -> list[Arrival | Output]:
    """The arrivals and dead letters that a record makes: none, one or several."""
    if not subscriptions:
        return []
    budget, most_bytes = budget or Budget(), catalog.topics.limits.record_bytes
    whole, unreadable = _document(record, most_bytes, subscriptions[0].skimmer)
    # No `where` can tell whether the records that it stands for are wanted.
    is_damaged = unreadable is not None and DAMAGED_HEADER in whole["headers"]
    made: list[Arrival | Output] = []
    for subscription in subscriptions:
        node_id, branch = subscription.node_id, subscription.input.branch
        reached: dict[str, Arrival] = {}
        for binding in subscription.current:
            execution = None
            document, unfit_key = _with_key(whole, record, binding)
            try:
                if not is_damaged and not _wants(binding, record, document, budget):
                    continue
                if cause := unreadable or unfit_key:
                    raise cause
                execution = binding.execution(document, budget)
                event = _event(record, node_id, execution, binding, document, budget, most_bytes)
                _timed(event, subscription, binding, document, budget, present)
            except Invalid as problem:
                made.append(refusal(catalog, record, problem, node_id, execution, branch))
                if unreadable:
                    break
            else:
                if (first := reached.setdefault(execution, event)) is event:
                    made.append(event)
                else:
                    first.has_siblings = True
        for old in subscription.old:
            document = _with_key(whole, record, old)[0]
            if (
                not unreadable
                and (found := _execution(old, record, document, budget))
                and found not in reached
            ):
                offer = reached[found] = _offer(record, subscription, found)
                made.append(_timed(offer, subscription, old, document, budget, present))
    return made


def read_again(
    catalog: Catalog, plan: Plan, arrived: Arrival, budget: Budget
) -> list[Arrival | Invalid]:
    """The events that this version makes of the record for the same join, or why one cannot be made.

    They have no `input`, and so are not read a third time.
    """
    assert arrived.input is not None, "only a binding's record can be read again"
    bindings, execution = plan.bindings_by_input[arrived.input], arrived.execution.decode()
    made = read_for(catalog, plan.id, execution, bindings, arrived.record, budget)
    for event in made:
        if isinstance(event, Arrival):
            event.slot, event.input = arrived.slot, None
            event.version, event.revision = plan.version, arrived.revision
    return made


def read_for(
    catalog: Catalog,
    node_id: str,
    execution: str,
    bindings: list[Binding],
    record: Record,
    budget: Budget,
) -> list[Arrival | Invalid]:
    """The events that these bindings make of the record for one join, or why one cannot be made."""
    whole, most_bytes = _document(record)[0], catalog.topics.limits.record_bytes
    made: list[Arrival | Invalid] = []
    for binding in bindings:
        document = _with_key(whole, record, binding)[0]
        if _execution(binding, record, document, budget) != execution:
            continue
        try:
            made.append(_event(record, node_id, execution, binding, document, budget, most_bytes))
        except Invalid as problem:
            made.append(problem)
    return made


def _timed(
    arrived: Arrival,
    subscription: Subscription,
    binding: Binding,
    document: Document,
    budget: Budget,
    present: Present | None,
) -> Arrival:
    """Give it the time that its binding finds. Its home may still move that on."""
    record, timing = arrived.record, binding.timing
    arrived.ordinal, arrived.time_path = subscription.ordinal, binding.time_path
    if arrived.time_path:
        arrived.record = record.timed(binding.time(document, budget), BY_PRODUCER)
    elif present is None or (record.timed_by == BY_BROKER and timing.time_from != "read"):
        return arrived
    elif record.at < 0 or counts_from_reading(timing, present.drifts.get(record.origin, 0)):
        # Below 0, a record has no timestamp.
        arrived.record = record.timed(present.now_ms, BY_READER)
        return arrived
    else:
        arrived.record = record.timed(record.at, BY_PRODUCER)
    if present is not None:
        earliest_ms = min(subscription.began_ms, present.now_ms) - SKEW_MS - timing.grace_ms
        if arrived.record.at > present.now_ms + FUTURE_MS:
            move(arrived, present.now_ms)
        elif arrived.record.at < earliest_ms:
            move(arrived, earliest_ms)
    return arrived


def _wants(binding: Binding, record: Record, document: Document, budget: Budget) -> bool:
    return (record.value is None) == binding.reads_tombstones and binding.wants(document, budget)


def _execution(binding: Binding, record: Record, document: Document, budget: Budget) -> str | None:
    """A record that does not fit an old definition is no news, as that has been replaced."""
    try:
        if "key" not in document or not _wants(binding, record, document, budget):
            return None
        if binding.time_path:
            binding.time(document, budget)
        return binding.execution(document, budget)
    except Invalid:
        return None


def _event(
    record: Record,
    node_id: str,
    execution: str,
    binding: Binding,
    document: Document,
    budget: Budget,
    most_bytes: int,
) -> Arrival:
    picked = binding.picked(document, budget)
    event = Arrival(
        record,
        node_id,
        execution.encode(),
        binding.input.type,
        binding.name(document, budget),
        binding.index(document, budget),
        binding.status(document, budget),
        binding.count(document, budget),
        picked or without_padding(record.text),
        binding.input,
    )
    event.terms, event.is_picked = binding.terms(document, budget), picked is not None
    if event.is_picked or event.terms is not None:
        check_carried(event, most_bytes)
    return event


def _offer(record: Record, subscription: Subscription, execution: str) -> Arrival:
    key, node_id = subscription.input, subscription.node_id
    offer = Arrival(
        record, node_id, execution.encode(), key.type, key.branch, None, "success", None, b"", key
    )
    offer.is_offer = True
    return offer


def _document(
    record: Record, most_bytes: int = MAX_RECORD_BYTES, skimmer: Decoder[Any] = ANY_VALUE
) -> tuple[Document, Invalid | None]:
    headers = {name: _text(value) for name, value in record.headers}
    document: Document = {"key": _text(record.key), "headers": headers}
    try:
        check_readable(record, most_bytes)
    except Invalid as problem:
        return document, problem
    text = record.text
    decoder = skimmer if text.startswith(b"{") else ANY_VALUE
    try:
        document["value"] = None if record.value is None else parse(text, decoder)
    except Invalid as problem:
        return document, why_unreadable(record, problem)
    return document, None


def _with_key(
    document: Document, record: Record, binding: Binding
) -> tuple[Document, Invalid | None]:
    """With the key in the binding's format, or with none if it does not fit that."""
    if binding.key_format == "text":
        return document, None
    own = dict(document)
    try:
        own["key"] = read_key(record, binding.key_format)
    except Invalid as problem:
        del own["key"]
        return own, problem
    return own, None


def _text(data: bytes | None) -> str | None:
    # Not "replace", which would make two different binary keys one execution.
    return None if data is None else data.decode("utf-8", "backslashreplace")
