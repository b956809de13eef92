"""`fanin send` and `fanin get`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from ..schemas.commands import Command, CommandFailed, parse_command
from ..schemas.errors import Invalid, NotFound, Unavailable
from ..schemas.jsontext import NULL, dumps
from ..schemas.parsing import parse, parse_event
from ..service.interface import Service
from .files import open_values
from .lines import Line, layout_hint
from .output import counted, note, print_lines


class _Op(Struct):
    op: Raw | UnsetType = UNSET


_OP = msgspec.json.Decoder(_Op)


async def send(service: Service, paths: Sequence[str], *, wait: bool) -> int:
    """A bad line is reported and the rest are sent, so that only it has to be sent again."""
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        files = [(path, stack.enter_context(open_values(path))) for path in paths]
        for path, batches in files:
            for lines in batches:
                for kind, run in groupby(lines, key=partial(_kind, path)):
                    alike = list(run)
                    counts[kind] += len(alike)
                    try:
                        counts["failure"] += await _deliver(service, kind, alike, wait=wait)
                    except Unavailable as error:
                        doubt = f"{path}: lines from {alike[0][0]} on may or may not have been sent"
                        raise Unavailable(f"{error}\n{doubt}") from None
    sent = [counted(counts[kind], kind) for kind in ("event", "command") if counts[kind]]
    refused = f"; {counted(counts['bad'], 'line')} refused" if counts["bad"] else ""
    note(f"sent {' and '.join(sent) or 'nothing'}{refused}")
    return 1 if counts["bad"] or counts["failure"] else 0


def _kind(path: str, line: Line) -> str:
    number, text = line
    kind = "event"
    try:
        if parse(text, _OP).op is not UNSET:
            kind = "command"
        (parse_event if kind == "event" else parse_command)(text)
    except Invalid as problem:
        note(f"{path}:{number}: invalid_{kind}: {problem}{layout_hint(text)}")
        return "bad"
    return kind


async def _deliver(service: Service, kind: str, lines: list[Line], *, wait: bool) -> int:
    """Returns how many commands are known to have failed."""
    texts, failures = [text for _, text in lines], 0
    if kind == "event":
        await service.send(texts)
    elif kind == "command" and not wait:
        await service.submit(texts)
    elif kind == "command":
        for text in texts:
            reply = await service.command(text)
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
