"""The async client."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from msgspec import UNSET, Raw

from ..backends.settings import Settings, wall_clock_ms
from ..schemas.commands import Command, CommandFailed, Operation, Reply, new_merge_id
from ..schemas.errors import FaninError, Misconfigured, NotFound, Unavailable
from ..schemas.events import Event, EventStatus
from ..schemas.jsontext import dumps
from ..schemas.limits import LOOKUP_MS
from ..schemas.nodes import Node, NodeChange
from ..schemas.queues import MAX_SEARCH_BYTES, ExecutionQueue, Queue
from ..schemas.results import RESULT, Ended, Result, Waiting
from ..schemas.times import parse_time, to_ms
from ..service.interface import Service
from .connect import connect
from .following import Watcher, follow
from .messages import Deadline, ExecutionId, as_node, branch_event, cancel_event, open_event
from .operations import Operations

LOOK_AGAIN_S = 5
LONGEST_REST_S = 60

Amount = int | float | Decimal


@dataclass
class BranchReport:
    """What `Client.branch` reports when its block ends."""

    payload: Any = None
    status: EventStatus = "success"
    will_retry: bool = False

    def skip(self) -> None:
        self.status = "skipped"


class FanOut:
    """Has its `result` once the block of `Client.fan_out` has ended."""

    result: Result


class Merge:
    """Has the new `value` once the block of `Client.merge` has ended."""

    value: Any

    def __init__(self, client: "Client", merge_id: str) -> None:
        self._client = client
        self.id = merge_id

    async def add(self, value: Any, *, command_id: str | None = None) -> None:
        await self._client.add(self.id, value, command_id=command_id)


class Client(Operations):
    """Reaches fanin through a server's `url`, or on `kafka`. What is left out comes from `FANIN_*`.

    Use it as `async with Client(...) as client`. Errors are `FaninError`s.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        kafka: str | None = None,
        redis: str | None = None,
        kafka_config: str | Path | None = None,
        prefix: str | None = None,
        schema_registry: str | None = None,
    ) -> None:
        given = {"kafka": kafka, "redis": redis, "kafka_config": kafka_config, "prefix": prefix}
        self._settings = Settings.from_environment(**given, schema_registry=schema_registry)
        self._url = url or (None if kafka else os.environ.get("FANIN_URL"))
        self._token = token or os.environ.get("FANIN_TOKEN")
        self._connected: tuple[Service, Watcher] | None = None

    async def __aenter__(self) -> Self:
        service = await connect(self._settings, self._url, self._token)
        self._connected = service, Watcher(service)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._service.close()
        self._connected = None

    @property
    def _open(self) -> tuple[Service, Watcher]:
        if self._connected is None:
            raise Misconfigured("a client works only inside its `with` block")
        return self._connected

    @property
    def _service(self) -> Service:
        return self._open[0]

    # Nodes

    async def nodes(self) -> list[Node]:
        return await self._service.nodes()

    async def define(
        self,
        *nodes: Node | Mapping[str, Any],
        apply_to_pending: bool = False,
        dry_run: bool = False,
        prune: bool = False,
        allow_quorum: bool = False,
    ) -> list[NodeChange]:
        """Create or replace nodes, as `fanin apply` does. `prune` deletes the owner's others."""
        return await self._service.apply(
            list(map(as_node, nodes)),
            apply_to_pending=apply_to_pending,
            dry_run=dry_run,
            prune=prune,
            allow_quorum=allow_quorum,
        )

    async def delete_node(self, node_id: str) -> None:
        await self._service.delete_node(node_id)

    # Events

    async def send(self, *events: Event, traceparent: str | None = None) -> None:
        """Returns once they are durable. Sending an event again is safe."""
        headers = [("traceparent", traceparent.encode())] if traceparent else []
        await self._service.send([dumps(event) for event in events], headers)

    async def report(
        self,
        node_id: str,
        execution_id: ExecutionId,
        branch: str | int,
        payload: Any = None,
        *,
        status: EventStatus = "success",
        count: int | None = None,
    ) -> None:
        await self.send(
            branch_event(node_id, execution_id, branch, payload, status=status, count=count)
        )

    async def open(
        self,
        node_id: str,
        execution_id: ExecutionId,
        *,
        count: int | None = None,
        context: Any = None,
        branches: Iterable[str] | None = None,
        deadline: Deadline | None = None,
        attempt: int = 1,
    ) -> None:
        """`branches` are this join's own, by name. A higher `attempt` opens a join that has ended again."""
        await self.send(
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

    async def cancel(self, node_id: str, execution_id: ExecutionId, payload: Any = None) -> None:
        """The `payload` becomes the result's `cancellation`."""
        await self.send(cancel_event(node_id, execution_id, payload))

    async def release(self, node_id: str, execution_id: ExecutionId) -> None:
        await self.send(Event(node_id, execution_id, "release"))

    @asynccontextmanager
    async def branch(
        self,
        node_id: str,
        execution_id: ExecutionId,
        branch: str | int,
        *,
        will_retry: bool = False,
    ) -> AsyncIterator[BranchReport]:
        """Reports success when the block ends, or failure if it raises.

        A failure is final, so with `will_retry` a block that raises reports pending. A task that is
        cancelled reports nothing, as another may yet do the work.
        """
        report = BranchReport(will_retry=will_retry)
        try:
            yield report
        except Exception as error:
            # Only the type: an exception's message may hold anything.
            payload = {"error": type(error).__name__} if report.payload is None else report.payload
            status: EventStatus = "pending" if report.will_retry else "failure"
            await self.report(node_id, execution_id, branch, payload, status=status)
            raise
        await self.report(node_id, execution_id, branch, report.payload, status=report.status)

    # Results

    @asynccontextmanager
    async def fan_out(
        self,
        node_id: str,
        execution_id: ExecutionId,
        *,
        count: int | None = None,
        context: Any = None,
        branches: Iterable[str] | None = None,
        deadline: Deadline | None = None,
        attempt: int = 1,
        timeout_s: float | None = None,
    ) -> AsyncIterator[FanOut]:
        """Opens the join. Hand out the work in the block; leaving it waits for the result.

        If the block raises, the join is cancelled.
        """
        node = next((node for node in await self.nodes() if node.id == node_id), None)
        if node is None or not node.is_active:
            raise NotFound(f"there is no active merge node {node_id!r}")
        fan_out, opened_ms = FanOut(), wall_clock_ms()
        async with self._open[1].watch(node_id, str(execution_id), attempt) as result:
            await self.open(
                node_id,
                execution_id,
                count=count,
                context=context,
                branches=branches,
                deadline=deadline,
                attempt=attempt,
            )
            try:
                yield fan_out
            except Exception:
                await self.cancel(node_id, execution_id)
                raise
            async with asyncio.timeout(timeout_s):
                fan_out.result = await self._published(
                    result, node, execution_id, attempt, opened_ms
                )

    async def _published(
        self,
        result: asyncio.Future[Result],
        node: Node,
        execution_id: ExecutionId,
        attempt: int,
        opened_ms: int,
    ) -> Result:
        rest_s = LOOK_AGAIN_S
        while not result.done():
            # A repeated fan-out's join may have ended long ago. Only Redis or a server can say so.
            with suppress(Misconfigured, Unavailable):
                found = await self.execution(node.id, execution_id)
                if isinstance(found, Ended) and _turns_away(found, node, attempt, opened_ms):
                    return _result_of(found)
            await asyncio.wait([result], timeout=rest_s)
            # The watcher sees any later end, so another look helps only if this one could not tell.
            rest_s = min(2 * rest_s, LONGEST_REST_S)
        return result.result()

    async def execution(self, node_id: str, execution_id: ExecutionId) -> Waiting | Ended | None:
        """The join as it stands. On Kafka this needs `redis`, and so does `result`."""
        return await self._service.execution(node_id, str(execution_id))

    async def queue(self, node_id: str) -> Queue:
        """How many of the node's events wait for their turn, and for what."""
        return await self._service.queue(node_id)

    async def execution_queue(self, node_id: str, execution_id: ExecutionId) -> ExecutionQueue:
        """The execution's events that wait for their turn, whether or not its join has opened."""
        return await self._service.execution_queue(node_id, str(execution_id), MAX_SEARCH_BYTES)

    async def result(
        self,
        node_id: str,
        execution_id: ExecutionId,
        *,
        attempt: int = 1,
        timeout_s: float | None = None,
    ) -> Result:
        """Waits for this attempt or a later one to end. Raises `TimeoutError` after `timeout_s`."""
        found = None
        async with asyncio.timeout(timeout_s):
            while not isinstance(found, Ended) or found.attempt < attempt:
                try:
                    found = await self._service.execution(
                        node_id, str(execution_id), wait_s=30, attempt=attempt
                    )
                except Unavailable:
                    await asyncio.sleep(0.5)
        return _result_of(found)

    async def results(
        self, node_id: str | None = None, *, from_start: bool = False
    ) -> AsyncGenerator[Result, None]:
        """Each committed result once, from now on or from the oldest that is kept."""
        cursor = await self._service.cursor("results", from_start=from_start)
        async with aclosing(follow(self._service, "results", cursor)) as batches:
            async for batch in batches:
                for result in (RESULT.decode(record.value or b"") for record in batch):
                    if node_id in (None, result.merge_node_id):
                        yield result

    # The accumulator

    async def command(self, command: Command) -> Reply:
        """Raises `CommandFailed` unless the reply is ok."""
        reply = await self._service.command(dumps(command))
        if not reply.ok:
            raise CommandFailed(reply)
        return reply

    @asynccontextmanager
    async def merge(
        self,
        database_id: str,
        key: str,
        operation: Operation,
        *,
        min: Amount | None = None,
        execution_id: ExecutionId | None = None,
        idle_seconds: float | None = None,
        expire_seconds: float | None = None,
    ) -> AsyncIterator[Merge]:
        """Stops the merge when the block ends, or aborts it if the block raises or is cancelled."""
        options: dict[str, Any] = {
            "min": min,
            "execution_id": execution_id,
            "idle_seconds": idle_seconds,
            "expire_seconds": expire_seconds,
        }
        merge = Merge(self, await self.start(database_id, key, operation, **options))
        try:
            yield merge
        except BaseException as error:
            try:
                await self.abort(merge.id)
            except FaninError as failure:
                error.add_note(
                    f"merge {merge.id} could not be aborted, and may be applied: {failure}"
                )
            raise
        merge.value = await self.stop(merge.id)

    async def start(
        self,
        database_id: str,
        key: str,
        operation: Operation,
        *,
        min: Amount | None = None,
        execution_id: ExecutionId | None = None,
        idle_seconds: float | None = None,
        expire_seconds: float | None = None,
        merge_id: str | None = None,
        command_id: str | None = None,
    ) -> str:
        """Returns the merge's id."""
        merge_id = merge_id or new_merge_id(command_id, database_id, key)
        fields = command_id, merge_id, database_id, key, operation, execution_id, idle_seconds
        await self.command(Command("start", *fields, _minimum(min), expire_seconds=expire_seconds))
        return merge_id

    async def add(self, merge_id: str, value: Any, *, command_id: str | None = None) -> None:
        await self.command(Command("merge", command_id, merge_id, value=Raw(dumps(value))))

    async def stop(self, merge_id: str, *, command_id: str | None = None) -> Any:
        """Returns the new value, or `VALUE_OMITTED` as `apply` does. Fractions are `Decimal`s."""
        return (await self.command(Command("stop", command_id, merge_id))).decoded()

    async def abort(self, merge_id: str, *, command_id: str | None = None) -> None:
        await self.command(Command("abort", command_id, merge_id))

    async def apply(
        self,
        database_id: str,
        key: str,
        operation: Operation,
        values: Iterable[Any],
        *,
        min: Amount | None = None,
        expire_seconds: float | None = None,
        command_id: str | None = None,
    ) -> Any:
        """A whole merge in one command. Returns the new value.

        A repeat of a `command_id` returns `VALUE_OMITTED` if the first reply was too long to keep.
        """
        command = Command("apply", command_id, None, database_id, key, operation, min=_minimum(min))
        command.values = [Raw(dumps(value)) for value in values]
        command.expire_seconds = expire_seconds
        return (await self.command(command)).decoded()

    async def get(self, database_id: str, key: str, default: Any = None) -> Any:
        reply = await self.command(Command("get", database_id=database_id, key=key))
        return reply.decoded() if reply.found else default

    async def set(
        self,
        database_id: str,
        key: str,
        value: Any,
        *,
        expire_seconds: float | None = None,
        command_id: str | None = None,
    ) -> None:
        command = Command("set", command_id, None, database_id, key, value=Raw(dumps(value)))
        command.expire_seconds = expire_seconds
        await self.command(command)

    async def delete(self, database_id: str, key: str, *, command_id: str | None = None) -> bool:
        """Whether there was such a key."""
        return bool(
            (await self.command(Command("delete", command_id, None, database_id, key))).found
        )

    async def end(self, execution_id: ExecutionId, *, command_id: str | None = None) -> int:
        """Applies the flow's open merges, and returns how many. Raises `CommandFailed` if any fails."""
        reply = await self.command(Command("end", command_id, execution_id=execution_id))
        return reply.stopped or 0


def _turns_away(ended: Ended, node: Node, attempt: int, opened_ms: int) -> bool:
    """Whether an `open` was late. A lookup finds an ended join for a few seconds though its id is free."""
    remember_ms = to_ms(node.remember_seconds)
    if ended.attempt < attempt:
        return False
    if remember_ms >= LOOKUP_MS or ended.node_version != node.version or ended.result is None:
        return True
    return remember_ms > 0 and opened_ms <= parse_time(ended.result.completed_at, "") + remember_ms


def _result_of(ended: Ended) -> Result:
    if ended.result is None:
        raise NotFound(f"the join has ended ({ended.outcome}), but its result is no longer kept")
    return ended.result


def _minimum(amount: Amount | None) -> Any:
    return UNSET if amount is None else Raw(dumps(amount))
