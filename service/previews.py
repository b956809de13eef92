"""What a binding would make of records, by the reading that the workers do."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import UNSET, Raw

from ..backends.ports import Registry
from ..engine.joins.admission import check_deadline
from ..engine.joins.arrivals import Arrival
from ..engine.joins.bound import Present, read_bound
from ..engine.nodes.catalog import Catalog
from ..engine.nodes.changes import check_node
from ..engine.nodes.keys import take_key_as_decoded
from ..engine.nodes.plan import with_defaults
from ..engine.nodes.subscriptions import Subscription
from ..engine.records import BY_PRODUCER, Record, header
from ..schemas.errors import Invalid, Unavailable
from ..schemas.nodes import parse_node
from ..schemas.previews import (
    BindingTrial,
    Preview,
    PreviewedEvent,
    PreviewedRecord,
    Sample,
    Unread,
)
from ..schemas.records import RecordView
from ..schemas.times import LAST_MS, format_time
from ..schemas.topics import Topics
from .change_limits import check_change
from .decoding import Decoder
from .interface import DirectService, Published

LATEST_RECORDS = 10
# For Kafka and the schema registry together.
PATIENCE_S = 10

# Gives so many of a topic's latest records.
Latest = Callable[[str, int], Awaitable[list[Published] | Unread]]

_NODE_ID = "preview"


class Previewing:
    """Raises `Invalid` for a binding that no node could have."""

    def __init__(self, service: DirectService, topics: Topics, trial: BindingTrial) -> None:
        self._service = service
        self._sample = trial.sample
        self._catalog = Catalog(topics)
        self._now_ms = service.now_ms()
        # It is compiled as the only binding of a node, in which this is its field.
        self._field = "inputNodes[0]" if trial.kind == "input" else trial.kind
        try:
            self._subscription = self._compile(trial)
        except Invalid as problem:
            message = problem.message.removesuffix(f" (node {_NODE_ID})")
            field = (problem.field or "").partition(".")[2]
            raise type(problem)(message, f"binding.{field}".rstrip(".")) from None

    def _compile(self, trial: BindingTrial) -> Subscription:
        name, given = (
            ("inputNodes", [trial.binding])
            if trial.kind == "input"
            else (trial.kind, trial.binding)
        )
        node = with_defaults(parse_node({"_id": _NODE_ID, name: given}), self._catalog.topics)
        check_change(self._catalog, [node])
        if not (bindings := check_node(self._catalog, node, self._now_ms).bindings):
            raise Invalid("is required", f"{self._field}.topic")
        subscription = Subscription(_NODE_ID, bindings[0].input, 0)
        subscription.current = bindings
        return subscription

    async def run(self, latest: Latest, registry: Registry | None) -> Preview:
        topic = self._subscription.topic
        if self._sample:
            given = _as_published(self._sample, topic, self._now_ms)
            take_key_as_decoded(record := _as_record(given))
            return Preview("sample", [self._read(record, given.view())])
        is_keyed = self._subscription.current[0].key_format == "registry"
        decoder, awaited = Decoder(registry, [topic] if is_keyed else []), "Kafka"
        try:
            async with asyncio.timeout(PATIENCE_S):
                if isinstance(found := await latest(topic, LATEST_RECORDS), str):
                    return Preview(found, [])
                records, awaited = list(map(_as_record, found)), "the schema registry"
                for record in records:
                    await decoder.decode([record])
        except TimeoutError:
            raise Unavailable(f"{awaited}: no answer in time") from None
        views = await self._service.show(found)
        return Preview("topic", list(map(self._read, records, views)))

    def _read(self, record: Record, view: RecordView) -> PreviewedRecord:
        # A producer may stamp a record with any number.
        shown = PreviewedRecord(format_time(min(max(record.at, 0), LAST_MS)), view)
        present = Present(self._now_ms, {})
        for made in read_bound(self._catalog, record, [self._subscription], None, present):
            if not isinstance(made, Arrival):
                message = (header(made.headers, "fanin.message") or b"").decode()
                shown.problem = message.removeprefix(f"{self._field}.")
            elif refusal := check_deadline(made):
                shown.problem = refusal.message
            else:
                shown.event = _as_event(made)
        return shown


def _as_published(sample: Sample, topic: str, now_ms: int) -> Published:
    def encoded(text: str | None) -> bytes | None:
        return None if text is None else text.encode()

    value = None if bytes(sample.value) == b"null" else bytes(sample.value)
    headers = [(name, encoded(text)) for name, text in sample.headers.items()]
    return Published(topic, encoded(sample.key), value, headers, now_ms, "")


def _as_record(found: Published) -> Record:
    return Record(
        found.topic, found.topic, 0, found.at, found.key, found.value, found.headers, BY_PRODUCER
    )


def _as_event(arrived: Arrival) -> PreviewedEvent:
    names, deadline_ms, attempt = arrived.terms or (None, None, 1)
    return PreviewedEvent(
        type=arrived.type or "branch",
        execution_id=arrived.execution.decode(),
        node_id=arrived.name,
        branch_index=arrived.index,
        status=arrived.status if arrived.type == "branch" else None,
        expected_branch_count=arrived.count,
        expected_branches=names,
        deadline=None if deadline_ms is None else format_time(deadline_ms),
        attempt=attempt,
        received_at=format_time(arrived.record.at),
        payload=Raw(arrived.payload) if arrived.payload else UNSET,
    )
