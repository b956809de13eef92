"""The join rules in one process, for records that come in any order, as a worker that keeps up has them.

`LocalRunner` needs its inputs in order of time. Here they wait in queues for their nodes' grace, and
every source has always been read up to the clock.
"""

from collections.abc import Iterator

from .joins.rules import JoinRules
from .local import LocalStore, run_step
from .nodes.catalog import Catalog
from .queues import Dequeuing, is_queue
from .records import Record
from .state import index_of, last_due_at
from .step import FULL_STEP_BYTES, SLICE_RECORDS, DueEntry, Step
from .timekeeper import Timekeeper
from .watermarks import Reach, Watermark

_ALL = 2**62


class ClockedRunner:
    """Yields each step once its changes are in the store. No run there may have a later serial."""

    def __init__(self, catalog: Catalog, store: LocalStore, now_ms: int, serial: int) -> None:
        self._store = store
        self._now_ms = now_ms
        self._keeper = Timekeeper(
            catalog.topics.events, catalog, catalog.subscriptions(), {}, serial
        )
        self._rules = JoinRules(catalog, self._keeper)

    def take(self, records: list[Record]) -> Iterator[Step]:
        yield from self.advance(self._now_ms - 1)
        self._read_up_to(self._now_ms)
        while records:
            step = self._step()
            run_step(self._store, step, self._rules.take(step, records[:SLICE_RECORDS]))
            records = records[step.taken :]
            yield step
        yield from self._dequeue()

    def advance(self, time_ms: int) -> Iterator[Step]:
        """Handle all that is due by this time, less each node's grace."""
        self._read_up_to(time_ms)
        yield from self._dequeue()
        while due := self._due(of_queues=False):
            step = self._step()
            run_step(self._store, step, self._rules.fire(step, due[:SLICE_RECORDS]))
            yield step

    def _dequeue(self) -> Iterator[Step]:
        while runs := self._due(of_queues=True):
            limits = {index_of(key): self._limit(index_of(key)) for _, key in runs}
            runs.sort(key=lambda run: run[1].partition(b"\0")[2])
            merge = Dequeuing(self._keeper, runs, limits, FULL_STEP_BYTES, all_due=True)
            run_step(self._store, step := self._step(), merge.load(self._rules.settle_ties, step))
            while records := merge.next_slice(SLICE_RECORDS):
                run_step(self._store, step := self._step(), self._rules.take(step, records))
                merge.consume(step.taken)
                yield step
            run_step(self._store, step := self._step(), merge.put_back(step))

    def _due(self, *, of_queues: bool) -> list[DueEntry]:
        due = self._store.due(last_due_at(self._now_ms), _ALL)
        self._keeper.dues = {index_of(key): moment for moment, key in reversed(due)}
        return [
            (moment, key)
            for moment, key in due
            if is_queue(key) == of_queues and moment <= self._limit(index_of(key))
        ]

    def _limit(self, index: bytes) -> int:
        return last_due_at(self._rules.limit_ms(index))

    def _step(self) -> Step:
        return Step(self._now_ms, in_order=True)

    def _read_up_to(self, time_ms: int) -> None:
        catalog, reach = self._keeper.catalog, Reach(time_ms, time_ms)
        watermarks = {catalog.topics.events: Watermark.at(time_ms, time_ms)}
        for topic, readers in self._keeper.subscriptions.by_topic.items():
            shared = {timing.key: reach for reader in readers for timing in reader.timings}
            watermarks[topic] = Watermark(time_ms, time_ms, catalog.revision, shared)
        self._keeper.advance(watermarks)
