"""The Produce request. aiokafka's own copies each batch once for every level of its nesting."""

from collections.abc import Callable
from typing import Any

from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.types import Int16, Int32, String

from .cluster import REQUEST_TIMEOUT_MS

_ALL_REPLICAS = -1
_TEXT = String("utf-8")

# By topic: a partition's number, and then the parts of its batch.
Batches = list[tuple[str, list[tuple[Any, ...]]]]


def produce_request(transactional_id: str | None) -> Callable[[Batches], Any]:
    return lambda topics: _Produce(transactional_id, topics)


class _Produce:
    def __init__(self, transactional_id: str | None, topics: Batches) -> None:
        self._transactional_id = transactional_id
        self._topics = topics

    def prepare(self, versions: Any) -> Any:
        request = ProduceRequest(self._transactional_id, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, [])
        prepared = request.prepare(versions)
        assert 3 <= prepared.API_VERSION <= 8, "other versions have another layout"
        prepared.encode = self._encode
        return prepared

    def _encode(self) -> bytes:
        parts = [_TEXT.encode(self._transactional_id), Int16.encode(_ALL_REPLICAS)]
        parts += Int32.encode(REQUEST_TIMEOUT_MS), Int32.encode(len(self._topics))
        for topic, batches in self._topics:
            parts += _TEXT.encode(topic), Int32.encode(len(batches))
            for number, *batch in batches:
                parts += Int32.encode(number), Int32.encode(sum(map(len, batch))), *batch
        return b"".join(parts)
