"""A driver for your own tests: nodes and events in, a clock moved by hand, results out. No server."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from os import PathLike, fspath
from typing import Any
from weakref import finalize

from ..schemas.commands import REPLY, Command, Reply
from ..schemas.events import Event, EventStatus
from ..schemas.jsontext import dumps
from ..schemas.nodes import Node
from ..schemas.records import RecordView, Rejection
from ..schemas.results import RESULT, WARNING, JoinWarning, Result, is_warning
from ..schemas.times import parse_time
from ..schemas.topics import Topics
from ..service.embedded.core import Core
from ..service.node_files import read_all_nodes
from .messages import Deadline, ExecutionId, as_node, branch_event, cancel_event, open_event

NodeSource = Node | Mapping[str, Any] | str | PathLike[str]


class Driver:
    """Runs the very rules that the workers run. Each step returns the results that it caused."""

    def __init__(self, *nodes: NodeSource, start: datetime | str = "2025-01-01T00:00:00Z") -> None:
        """A node may also be given as the path of a YAML or JSON file, or of a folder of them."""
        self._topics = Topics()
        clock = self._clock = [parse_time(start, "start")]
        self._core = Core(self._topics, None, lambda: clock[0], reads_topics=True)
        finalize(self, self._core.close)
        outputs: list[Any] = []
        self._outputs = outputs
        self._core.on_step = lambda step: outputs.extend(step.outputs)
        self.results: list[Result] = []
        self.warnings: list[JoinWarning] = []
        self.published: list[RecordView] = []
        self.discarded: list[Rejection] = []
        self.dead_letters: list[Rejection] = []
        self.replies: list[Reply] = []
        self.define(*nodes)

    def define(
        self, *nodes: NodeSource, apply_to_pending: bool = False, allow_quorum: bool = False
    ) -> list[Result]:
        parsed = [
            node
            for given in nodes
            for node in (
                read_all_nodes([fspath(given)])
                if isinstance(given, str | PathLike)
                else [as_node(given)]
            )
        ]
        self._core.define(parsed, apply_to_pending=apply_to_pending, allow_quorum=allow_quorum)
        return self._collect()

    def send(self, *events: Event | Mapping[str, Any] | bytes) -> list[Result]:
        self._core.take(self._topics.events, [(None, _text(event), ()) for event in events])
        return self._collect()

    def report(
        self,
        node_id: str,
        execution_id: ExecutionId,
        branch: str | int,
        payload: Any = None,
        *,
        status: EventStatus = "success",
        count: int | None = None,
    ) -> list[Result]:
        return self.send(
            branch_event(node_id, execution_id, branch, payload, status=status, count=count)
        )

    def open(
        self,
        node_id: str,
        execution_id: ExecutionId,
        *,
        count: int | None = None,
        context: Any = None,
        branches: Iterable[str] | None = None,
        deadline: Deadline | None = None,
        attempt: int = 1,
    ) -> list[Result]:
        return self.send(
            open_event(
                node_id,
                execution_id,
                count=count,
                context=context,
                branches=branches,
                deadline=deadline,
                attempt=attempt,
            )
        )

    def cancel(self, node_id: str, execution_id: ExecutionId, payload: Any = None) -> list[Result]:
        return self.send(cancel_event(node_id, execution_id, payload))

    def release(self, node_id: str, execution_id: ExecutionId) -> list[Result]:
        return self.send(Event(node_id, execution_id, "release"))

    def produce(
        self,
        topic: str,
        value: Any,
        *,
        key: Any = None,
        headers: Mapping[str, str] | None = None,
        timestamp: datetime | str | None = None,
    ) -> list[Result]:
        """A record on one of your own topics. It reaches Kafka now, whatever its timestamp.

        A `value` of `None` makes a tombstone. Give a key or a value of any format as its JSON.
        """
        listed = [(name, text.encode()) for name, text in (headers or {}).items()]
        given = key.encode() if isinstance(key, str) else _text(key), _text(value), listed
        at = None if timestamp is None else parse_time(timestamp, "timestamp")
        self._core.take(topic, [given], timestamp_ms=at)
        return self._collect()

    def advance(self, by: float | timedelta, *, inclusive: bool = True) -> list[Result]:
        """Move the clock on by so many seconds.

        A deadline that it lands on passes too. If not `inclusive`, an event can still come on it.
        """
        milliseconds = round(1000 * (by.total_seconds() if isinstance(by, timedelta) else by))
        if milliseconds < 0:
            raise ValueError("the clock cannot go back")
        end_ms = self._clock[0] + milliseconds
        # It stops at each timer, so that what a timeout feeds the accumulator comes at its true time.
        while (next_ms := self._next_timer_ms()) < end_ms:
            self._clock[0] = next_ms
            self._core.advance(including_now=True)
        self._clock[0] = end_ms
        self._core.advance(including_now=inclusive)
        return self._collect()

    def command(self, command: Command | Mapping[str, Any]) -> Reply:
        """An accumulator command's reply. `replies` also has those of merges that stop by themselves."""
        self._core.take(self._topics.commands, [(None, _text(command), ())])
        self._collect()
        return self.replies[-1]

    def _next_timer_ms(self) -> int:
        """The earliest that is due may be waiting out a grace."""
        due_ms, read = self._core.next_due_ms(), self._core.catalog.subscriptions().all()
        times = (due_ms + grace_ms for grace_ms in (0, *(own.grace_ms for own in read)))
        return min((at for at in times if at > self._clock[0]), default=self._clock[0] + 2**62)

    def _collect(self) -> list[Result]:
        topics, before = self._topics, len(self.results)
        rejections = {topics.discarded: self.discarded, topics.dead_letters: self.dead_letters}
        for output in self._outputs:
            if output.topic == topics.replies:
                self.replies.append(REPLY.decode(output.value or b""))
            elif output.topic in rejections:
                rejections[output.topic].append(Rejection.of(self._clock[0], _view(output)))
            elif output.topic in (topics.commands, topics.values):
                continue
            elif output.of_join:
                self.published.append(_view(output))
            elif is_warning(output.value):
                self.warnings.append(WARNING.decode(output.value or b""))
            else:
                self.results.append(RESULT.decode(output.value or b""))
        self._outputs.clear()
        return self.results[before:]


def _view(output: Any) -> RecordView:
    return RecordView.of(output.topic, output.key, output.value, output.headers)


def _text(value: Any) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else dumps(value)
