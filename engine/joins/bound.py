"""Records on users' topics become arrivals, by the nodes' bindings.

A record gives one event by an input's current definition. For each other execution that an older
definition finds in it, it gives one *offer*: only a join that waits there on such a version will take
that, and reads the record again by its own definition. So a join never gets one record twice.
"""

from collections.abc import Sequence
from typing import Any

from ...schemas.errors import Invalid
from ...schemas.events import Event
from ...schemas.jsontext import ANY_VALUE, RAW_VALUE
from ...schemas.parsing import parse
from ..nodes.bindings import Binding
from ..nodes.catalog import Catalog
from ..nodes.plan import Plan
from ..nodes.subscriptions import Subscription
from ..records import Output, Record
from .arrivals import Arrival, arrival, check_envelope, refusal

Document = dict[str, Any]


def read_bound(
    catalog: Catalog, record: Record, subscriptions: Sequence[Subscription]
) -> list[Arrival | Output]:
    """The arrivals and dead letters that a record makes: none, one or several."""
    if record.value is None or not subscriptions:
        return []
    document, unreadable = _document(record)
    made: list[Arrival | Output] = []
    for subscription in subscriptions:
        node_id, binding, reached = subscription.node_id, subscription.current, set()
        execution = None
        try:
            if binding is not None and binding.wants(document):
                if unreadable:
                    raise unreadable
                execution = binding.execution(document)
                made.append(_event(record, node_id, execution, binding, document))
                reached.add(execution)
        except Invalid as problem:
            branch = subscription.input.branch
            made.append(refusal(catalog, record, problem, node_id, execution, branch))
        for old in subscription.old:
            if not unreadable and (found := _execution(old, document)) and found not in reached:
                reached.add(found)
                made.append(_offer(record, subscription, found))
    return made


def read_again(plan: Plan, arrived: Arrival) -> Arrival | None:
    """The event that this version makes of the record for the same join, if any. Raises `Invalid`."""
    binding = next(own for own in plan.bindings if own.input == arrived.input)
    document, execution = _document(arrived.record)[0], arrived.execution.decode()
    if _execution(binding, document) != execution:
        return None
    again = _event(arrived.record, plan.id, execution, binding, document)
    again.slot = arrived.slot
    return again


def _execution(binding: Binding, document: Document) -> str | None:
    """A record that does not fit an old definition is no news, as that has been replaced."""
    try:
        return binding.execution(document) if binding.wants(document) else None
    except Invalid:
        return None


def _event(
    record: Record, node_id: str, execution: str, binding: Binding, document: Document
) -> Arrival:
    key, payload = binding.input, parse(record.value or b"", RAW_VALUE)
    event = Event(node_id, execution, key.type, key.branch, None, binding.status(document), payload)
    return arrival(record, event, key)


def _offer(record: Record, subscription: Subscription, execution: str) -> Arrival:
    key = subscription.input
    event = Event(subscription.node_id, execution, key.type, key.branch, None, "success")
    offer = arrival(record, event, key)
    offer.is_offer = True
    return offer


def _document(record: Record) -> tuple[Document, Invalid | None]:
    def text(data: bytes | None) -> str | None:
        # Not "replace", which would make two different binary keys one execution.
        return None if data is None else data.decode(errors="backslashreplace")

    headers = {name: text(value) for name, value in record.headers}
    document: Document = {"key": text(record.key), "headers": headers}
    try:
        check_envelope(record)
        document["value"] = parse(record.value or b"", ANY_VALUE)
    except Invalid as problem:
        return document, problem
    return document, None
