"""fanin's topics for a Faust app: typed, and read `read_committed`. Needs the `faust` extra."""

from collections.abc import Callable
from typing import Any

import faust
import msgspec
from faust.transport.drivers import aiokafka as driver

from ..schemas.commands import Command, Reply, parse_command
from ..schemas.events import Event, Status
from ..schemas.jsontext import dumps
from ..schemas.parsing import parse_event
from ..schemas.results import Result
from ..schemas.topics import Topics
from .messages import ExecutionId, branch_event


class StructCodec(faust.Codec):  # type: ignore[misc]
    """JSON as one of fanin's types. Payloads stay as they came."""

    def __init__(self, wire_type: type) -> None:
        super().__init__(wire_type=wire_type)
        self._decoder: Any = msgspec.json.Decoder(wire_type)

    def _loads(self, text: bytes) -> Any:
        return self._decoder.decode(text)

    def _dumps(self, value: Any) -> bytes:
        return dumps(value)


class _CommittedThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    def _create_worker_consumer(self, transport: Any) -> Any:
        # Faust has no setting for this, short of its own exactly-once mode.
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer


class _CommittedConsumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> Any:
        return _CommittedThread(self, loop=self.loop, beacon=self.beacon)


class Fanin:
    """Make one before the app starts. From then on, all the app's agents read only what is committed."""

    def __init__(self, app: Any, prefix: str = "fanin") -> None:
        self._app = app
        app.transport.Consumer = _CommittedConsumer
        topics = Topics(prefix)
        self.events = self.topic(Event, topics.events)
        self.merged = self.topic(Result, topics.merged)
        self.timeouts = self.topic(Result, topics.timeouts)
        self.failed = self.topic(Result, topics.failed)
        self.results = self.topic(Result, topics.merged, topics.timeouts, topics.failed)
        self.commands = self.topic(Command, topics.commands)
        self.replies = self.topic(Reply, topics.replies)

    def topic(self, wire_type: type, *names: str) -> Any:
        """A Faust topic of this type, such as `topic(Result, "orders.ready")`."""
        return self._app.topic(
            *names, key_serializer="raw", value_serializer=StructCodec(wire_type)
        )

    def agent(self, topic: Any = None, **options: Any) -> Callable[..., Any]:
        """Like `app.agent`; by default on all three result topics."""
        decorator: Callable[..., Any] = self._app.agent(
            self.results if topic is None else topic, **options
        )
        return decorator

    async def send(self, message: Event | Command) -> None:
        """Checked, keyed to its home, and acknowledged by the broker when this returns."""
        if isinstance(message, Event):
            topic, key = self.events, str(parse_event(dumps(message)).execution_id).encode()
        else:
            topic, key = self.commands, parse_command(dumps(message)).home_key
        await (await topic.send(key=key, value=message, force=True))

    async def report(
        self,
        node_id: str,
        execution_id: ExecutionId,
        branch: str | int,
        payload: Any = None,
        *,
        status: Status = "success",
        count: int | None = None,
    ) -> None:
        await self.send(
            branch_event(node_id, execution_id, branch, payload, status=status, count=count)
        )
