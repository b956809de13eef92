"""`fanin send` and `fanin get`."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from ..schemas.commands import Command, CommandFailed, parse_command
from ..schemas.errors import Invalid, NotFound, Unavailable
from ..schemas.jsontext import NULL, dumps
from ..schemas.parsing import parse, parse_event
from ..service.interface import Service
from .files import open_values
from .lines import Line, layout_hint
from .ordered import OrderedSender, Place
from .output import counted, note, print_lines
from .threads import next_in_thread

T = TypeVar("T")


class _Op(Struct):
    op: Raw | UnsetType = UNSET


_OP = msgspec.json.Decoder(_Op)


class _Parsed(NamedTuple):
    kind: str
    place: Place
    text: bytes
    command: Command | None = None


def _read(paths: Sequence[str]) -> Iterator[tuple[int, str, list[Line]]]:
    """Batches of lines, each with its file's number and path."""
    with ExitStack() as stack:
        files = [(path, stack.enter_context(open_values(path))) for path in paths]
        for file, (path, batches) in enumerate(files):
            for lines in batches:
                yield file, path, lines


async def send(service: Service, paths: Sequence[str], *, wait: bool) -> int:
    """A bad line is reported and the rest are sent, so that only it has to be sent again."""
    counts: Counter[str] = Counter()
    batches = _read(paths)
    # The first line that has been read but not handed on, and the last that has been.
    delivering, last = None, Place(0, 0, "")
    with closing(OrderedSender(service)) as ordered:
        try:
            while batch := await _next_while_sending(batches, ordered):
                file, path, lines = batch
                parsed = (_parse(Place(file, number, path), text) for number, text in lines)
                for kind, run in groupby(parsed, key=attrgetter("kind")):
                    alike = list(run)
                    counts[kind] += len(alike)
                    delivering, last = alike[0].place, alike[-1].place
                    counts["failure"] += await _deliver(service, ordered, alike, wait=wait)
                    delivering = None
        except Unavailable as error:
            first = min(place for place in (delivering, ordered.first_unsent()) if place)
            doubt = f"{first.path}: lines from {first.line} on may or may not have been sent"
            if last.file > first.file:
                doubt += f", and the same holds for the files after it, up to {last.path}"
            raise Unavailable(f"{error}\n{doubt}") from None
    sent = [counted(counts[kind], kind) for kind in ("event", "command") if counts[kind]]
    refused = f"; {counted(counts['bad'], 'line')} refused" if counts["bad"] else ""
    note(f"sent {' and '.join(sent) or 'nothing'}{refused}")
    return 1 if counts["bad"] or counts["failure"] else 0


async def _next_while_sending(batches: Iterator[T], ordered: OrderedSender) -> T | None:
    """Held commands must not wait for a silent pipe, nor the pipe's next line for them."""
    reading = next_in_thread(batches)
    try:
        await ordered.send_held(until=reading)
        await asyncio.wait([reading])
        if reading.exception() or reading.result() is None:
            await ordered.send_held()
        return reading.result()
    finally:
        reading.cancel()


def _parse(place: Place, text: bytes) -> _Parsed:
    kind = "event"
    try:
        if parse(text, _OP).op is not UNSET:
            kind = "command"
            return _Parsed(kind, place, text, parse_command(text))
        parse_event(text)
    except Invalid as problem:
        note(f"{place.path}:{place.line}: invalid_{kind}: {problem}{layout_hint(text)}")
        kind = "bad"
    return _Parsed(kind, place, text)


async def _deliver(
    service: Service, ordered: OrderedSender, lines: list[_Parsed], *, wait: bool
) -> int:
    """Takes lines of one kind, and returns how many commands are known to have failed."""
    kind, failures = lines[0].kind, 0
    if kind == "event":
        await service.send([line.text for line in lines])
    elif kind == "command" and not wait:
        await ordered.send((line.command, line.place, line.text) for line in lines if line.command)
    elif kind == "command":
        for line in lines:
            reply = await service.command(line.text)
            print_lines([dumps(reply)])
            failures += not reply.ok
    return failures


async def get(service: Service, database_id: str, key: str) -> None:
    reply = await service.command(dumps(Command("get", database_id=database_id, key=key)))
    if not reply.ok:
        raise CommandFailed(reply)
    if not reply.found:
        raise NotFound(f"{database_id} has no key {key!r}")
    print_lines([bytes(reply.value or NULL)])
