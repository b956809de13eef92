"""Sending commands as their schedule allows, and finding out when they are settled."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from ..schemas.commands import Command
from ..schemas.errors import FaninError
from ..service.interface import Service
from .schedule import Batch, Schedule

# Workers keep the order of commands that are 1 s apart, and an `end` reaches 0.2 s past its time.
SETTLED_AFTER_S = 1.2


class Place(NamedTuple):
    """Where a line is in the input. `file` counts from 0."""

    file: int
    line: int
    path: str


_Line = tuple[Place, bytes]


class _Sent(NamedTuple):
    batch: Batch[_Line]
    receipt: str
    settled_at: float


class _Watch(NamedTuple):
    sent: _Sent
    task: asyncio.Task[None]


class OrderedSender:
    """Held commands move on only while one of its methods is being awaited."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()
        self._schedule: Schedule[_Line] = Schedule()
        self._sent: deque[_Sent] = deque()
        self._watch: _Watch | None = None
        self._submitting: list[_Line] = []
        # The embedded store applies commands as it takes them, so it needs no schedule.
        self._applies_at_once = False

    def first_unsent(self) -> Place | None:
        """The first of those that are held, or that a failure has left in doubt."""
        unsent = *self._submitting, *self._schedule.held()
        return min((place for place, _ in unsent), default=None)

    async def send(self, commands: Iterable[tuple[Command, Place, bytes]]) -> None:
        """Sends those that may go, and holds the others. Waits only while too many are held."""
        direct = []
        for command, place, text in commands:
            if self._applies_at_once:
                direct.append((place, text))
                continue
            self._schedule.add(command, (place, text), len(text))
            while self._schedule.is_full:
                await self._advance()
        await (self._submit_directly(direct) if direct else self._submit_ready())

    async def send_held(self, until: asyncio.Future[Any] | None = None) -> None:
        """Returns when none is held, or sooner if `until` is done."""
        while any(self._schedule.held()) and not (until and until.done()):
            await self._advance(until)

    def close(self) -> None:
        if self._watch:
            self._watch.task.cancel()

    async def _advance(self, until: asyncio.Future[Any] | None = None) -> None:
        """Waits for the oldest batch that holds something up, and sends what that releases."""
        if await self._submit_ready():
            return
        oldest = next(sent for sent in self._sent if self._schedule.is_awaited(sent.batch))
        if self._watch is None or self._watch.sent is not oldest:
            self.close()
            self._watch = _Watch(oldest, asyncio.create_task(self._until_settled(oldest)))
        waits = [self._watch.task, until] if until else [self._watch.task]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        await self._submit_ready()

    async def _until_settled(self, sent: _Sent) -> None:
        # Replies only shorten the wait, so it is no failure if they cannot be read.
        with suppress(TimeoutError, FaninError):
            async with asyncio.timeout_at(sent.settled_at):
                if await self._service.replied(sent.receipt, SETTLED_AFTER_S):
                    return
        await asyncio.sleep(sent.settled_at - self._loop.time())

    def _settle(self) -> None:
        if self._watch and self._watch.task.done():
            (sent, task), self._watch = self._watch, None
            task.result()
            if sent in self._sent:
                self._sent.remove(sent)
                self._schedule.settle(sent.batch)
        while self._sent and self._sent[0].settled_at <= self._loop.time():
            self._schedule.settle(self._sent.popleft().batch)

    async def _submit_ready(self) -> bool:
        """Whether there were any."""
        self._settle()
        batch = self._schedule.take()
        if not batch.items:
            return False
        self._submitting, batch.items = batch.items, []
        receipt = await self._service.submit_for_receipt([text for _, text in self._submitting])
        self._submitting = []
        if receipt is not None:
            self._sent.append(_Sent(batch, receipt, self._loop.time() + SETTLED_AFTER_S))
            return True
        held = list(self._schedule.held())
        self._schedule, self._applies_at_once = Schedule(), True
        if held:
            await self._submit_directly(held)
        return True

    async def _submit_directly(self, lines: list[_Line]) -> None:
        self._submitting = lines
        await self._service.submit([text for _, text in lines])
        self._submitting = []
